-- Every step of the Redis schedule store that must be atomic. ARGV[1] names the step.
local state, records, note, ids, names, order, due, planned, targets, sources = unpack(KEYS)

local function given(value)
  return value ~= nil and value ~= cjson.null
end

-- Sorts as text by serial, and ends with the id.
local function handle(schedule)
  return string.format('%016.0f', schedule.serial) .. schedule.id
end

local function regroup(index, field, old, new)
  if old[field] == new[field] then return end
  if given(old[field]) then redis.call('ZREM', index, old[field] .. '\0' .. handle(old)) end
  if given(new[field]) then redis.call('ZADD', index, 0, new[field] .. '\0' .. handle(new)) end
end

local function retime(index, field, old, new)
  if given(new[field]) then
    redis.call('ZADD', index, new[field], handle(new))
  elseif given(old[field]) then
    redis.call('ZREM', index, handle(old))
  end
end

local function decode(record)
  return record and record ~= '' and cjson.decode(record) or {}
end

-- An empty record stands for a schedule that does not exist.
local function put(id, old, record)
  local new = decode(record)
  if new.id then redis.call('HSET', records, id, record) else redis.call('HDEL', records, id) end
  if new.id and not old.id then
    redis.call('ZADD', ids, 0, id)
    redis.call('ZADD', order, 0, handle(new))
  elseif old.id and not new.id then
    redis.call('ZREM', ids, id)
    redis.call('ZREM', order, handle(old))
  end
  if old.name ~= new.name then
    if given(old.name) and redis.call('HGET', names, old.name) == id then redis.call('HDEL', names, old.name) end
    if given(new.name) then redis.call('HSET', names, new.name, id) end
  end
  regroup(targets, 'target', old, new)
  regroup(sources, 'source', old, new)
  retime(due, 'due_at', old, new)
  retime(planned, 'planned_at', old, new)
end

local steps = {}

-- From now on only this transaction may write. Returns the count of edits, and the transaction whose note is pending.
-- Only the first transaction ever may find nothing here.
function steps.begin(token)
  if not ARGV[3] and redis.call('EXISTS', state) == 0 then return 'empty' end
  redis.call('HSET', state, 'writer', token)
  return redis.call('HMGET', state, 'edits', 'pending')
end

-- Compares, writes, and notes each schedule as it was. Takes the count of edits after this write, and then
-- triples: id, the revision that was read, record.
function steps.write(token)
  if redis.call('HGET', state, 'writer') ~= token then return 'replaced' end
  local before, old = {}, {}
  for i = 4, #ARGV, 3 do
    before[i] = redis.call('HGET', records, ARGV[i]) or ''
    old[i] = decode(before[i])
    if ARGV[i + 1] ~= '' and old[i].revision ~= tonumber(ARGV[i + 1]) then return 'stale' end
  end
  redis.call('HSETNX', state, 'edits_before', redis.call('HGET', state, 'edits') or 0)
  redis.call('HSET', state, 'pending', token, 'edits', ARGV[3])
  for i = 4, #ARGV, 3 do
    redis.call('HSETNX', note, ARGV[i], before[i])
    put(ARGV[i], old[i], ARGV[i + 2])
  end
  return 'written'
end

function steps.clear(token)
  if redis.call('HGET', state, 'pending') ~= token then return end
  redis.call('DEL', note)
  redis.call('HDEL', state, 'pending', 'edits_before')
end

function steps.undo(token)
  if redis.call('HGET', state, 'pending') ~= token then return end
  local noted = redis.call('HGETALL', note)
  for i = 1, #noted, 2 do
    put(noted[i], decode(redis.call('HGET', records, noted[i])), noted[i + 1])
  end
  redis.call('HSET', state, 'edits', redis.call('HGET', state, 'edits_before') or 0)
  steps.clear(token)
end

return steps[ARGV[1]](ARGV[2])
