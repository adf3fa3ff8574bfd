-- Compares, swaps and tells the time. KEYS are a budget's records. ARGV holds the stamp expected of each,
-- and then for each: its life in milliseconds, a count, and that many names and values to set.
local time = redis.call('TIME')
local found = {}
for i, key in ipairs(KEYS) do
  if (redis.call('HGET', key, 'stamp') or '') ~= ARGV[i] then
    for j, record in ipairs(KEYS) do
      found[j] = redis.call('HGETALL', record)
    end
    return {time[1], time[2], found}
  end
end
local at = #KEYS + 1
for _, key in ipairs(KEYS) do
  local life, count = ARGV[at], tonumber(ARGV[at + 1])
  if count > 0 then
    redis.call('HSET', key, unpack(ARGV, at + 2, at + 1 + count))
    -- Never shortened: a client with an old copy would take the early end for a loss, and restore it.
    if redis.call('PTTL', key) < tonumber(life) then
      redis.call('PEXPIRE', key, life)
    end
  end
  at = at + 2 + count
end
return {time[1], time[2], found}
