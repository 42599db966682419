-- Stores one change of the manager's state, whole or not at all.
-- ARGV: the change's number, then triples of table, field and value. An empty value deletes.
local number = tonumber(ARGV[1])
local stored = tonumber(redis.call('GET', 'commits') or '0')
if number == stored then
  return 0 -- a repeat, after the answer was lost
end
if number ~= stored + 1 or #ARGV % 3 ~= 1 then
  return redis.error_reply('OUTOFSTEP change ' .. number .. ' does not follow ' .. stored)
end
for i = 2, #ARGV, 3 do
  if ARGV[i + 2] == '' then
    redis.call('HDEL', ARGV[i], ARGV[i + 1])
  else
    redis.call('HSET', ARGV[i], ARGV[i + 1], ARGV[i + 2])
  end
end
redis.call('SET', 'commits', ARGV[1])
return 1
