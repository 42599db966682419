-- Stores the manager's latest changes, whole or not at all. They include all that the log has.
-- ARGV: the commit's number, then commands, each after the count of its words.
local number = tonumber(ARGV[1])
local filed = tonumber(redis.call('GET', 'commits') or '0')
if number == filed then
  return 0 -- a repeat, after the answer was lost
end
local logged = redis.call('LLEN', 'log')
local stored = filed + logged
local at = 2
while at <= #ARGV do
  at = at + 1 + ARGV[at]
end
if (number ~= stored + 1 and number ~= stored) or at ~= #ARGV + 1 then
  return redis.error_reply('OUTOFSTEP commit ' .. number .. ' does not follow ' .. stored)
end
at = 2
while at <= #ARGV do
  local last = at + ARGV[at]
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
if logged > 0 then
  redis.call('DEL', 'log')
end
redis.call('SET', 'commits', ARGV[1])
return 1
