"""The commands of `nvm-staging`: one module each, which only translates."""
