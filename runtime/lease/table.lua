-- table.c for a Redis or Valkey server: one request in, one answer out, on the server's clock.
-- protocol.h explains the numbers. Times and tokens are microseconds, which a double holds exactly.
local OPEN, TRY, QUEUE, HURRY, RENEW, RECLAIM, RELEASE, CLOSE, REPORT = 0, 1, 2, 3, 4, 5, 6, 7, 8
local DONE, GRANTED, QUEUED, BUSY, LOST, CLOSED, OTHER_LIMIT = 0, 1, 2, 3, 4, 5, 6
local HEAD_START = 2 ^ 52
local SWEEP_MAX = 1000

local verb, name, limit, seen = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local id, holder, timeout, old_token = ARGV[5], ARGV[6], ARGV[7] * 1000, tonumber(ARGV[8])
local run_id, settled = ARGV[9], ARGV[10]

local SERVER = 'reprieve:server'
local STATE = 'reprieve:state:' .. name
local TICKETS = 'reprieve:tickets:' .. name -- id: 'token since holder', with token 0 for a waiter
local EXPIRY = 'reprieve:expiry:' .. name
local QUEUED_IDS = 'reprieve:queue:' .. name
local WAKE = 'reprieve:wake:'

local call = redis.call
local function text(number) return string.format('%d', number) end

-- The clock never repeats or goes back. An era begins with a restart, or with the loss of the data.
local time = call('TIME')
local server = call('HMGET', SERVER, 'clock', 'era', 'run_id', 'settled')
local now = math.max(time[1] * 1000000 + time[2], (server[1] or 0) + 1, seen + 1, old_token + 1)
local era = tonumber(server[2])
if not era or (run_id ~= '' and run_id ~= server[3]) then
  era = now
  call('HSET', SERVER, 'era', text(era), 'run_id', run_id, 'settled', settled)
else
  settled = server[4] or 0
end

local FIELDS = {'limit', 'birth', 'held', 'acquires', 'releases', 'expiries', 'waited',
  'era', 'quiet_until', 'longest_timeout'}
local stored, state = call('HMGET', STATE, unpack(FIELDS)), {}
for i, field in ipairs(FIELDS) do
  stored[i] = tonumber(stored[i])
  state[field] = stored[i] or 0
end

local outlived_restart = seen > 0 and seen < era
if limit == 0 then limit = state.limit end
if limit == 0 or (seen >= era and (state.birth == 0 or state.birth > seen)) then
  return {CLOSED, 0, 0, 0, 0, 0, 0, ''}
end
if state.birth == 0 then
  state.limit, state.birth, state.era = limit, now, era
elseif state.limit ~= limit then
  return {OTHER_LIMIT, 0, 0, state.limit, 0, 0, 0, ''}
end

-- After a restart nothing is granted or expired until every holder has had time to report back.
state.longest_timeout = math.max(state.longest_timeout, timeout)
if outlived_restart or state.era ~= era then
  state.era, state.quiet_until = era, era + math.floor(state.longest_timeout / 2)
end
local quiet = now < state.quiet_until

local function find(ticket)
  local entry = call('HGET', TICKETS, ticket)
  if entry then
    local token, since, who = string.match(entry, '^(%d+) (%d+) (.*)$')
    return tonumber(token), tonumber(since), who
  end
end

local function put(ticket, token, who)
  call('HSET', TICKETS, ticket, text(token) .. ' ' .. text(now) .. ' ' .. who)
end

local function prolong()
  call('ZADD', EXPIRY, text(now + timeout), id)
end

local function discard(ticket, token)
  call('HDEL', TICKETS, ticket)
  call('ZREM', EXPIRY, ticket)
  if token > 0 then
    state.held = state.held - 1
    call('DEL', WAKE .. ticket)
  else
    call('ZREM', QUEUED_IDS, ticket)
  end
end

local function wake(ticket, outcome, token)
  call('RPUSH', WAKE .. ticket, outcome .. ' ' .. text(token))
  call('PEXPIRE', WAKE .. ticket, text(state.longest_timeout / 1000))
end

local function has_room()
  return not quiet and state.held < limit
end

local function grant(ticket, since, who)
  state.waited = state.waited + now - since
  now = now + 1
  state.held, state.acquires = state.held + 1, state.acquires + 1
  put(ticket, now, who)
  return now
end

-- After this, there is room only where nobody waits.
local function serve_queue()
  while has_room() do
    local first = call('ZPOPMIN', QUEUED_IDS)[1]
    if not first then return end
    local _, since, who = find(first)
    wake(first, GRANTED, grant(first, since, who))
  end
end

local expired = {}
local function sweep()
  for _, ticket in ipairs(call('ZRANGEBYSCORE', EXPIRY, 0, text(now), 'LIMIT', 0, SWEEP_MAX)) do
    local token, _, who = find(ticket)
    discard(ticket, token)
    if token > 0 then
      state.expiries = state.expiries + 1
      expired[#expired + 1] = who
    else
      wake(ticket, LOST, 0)
    end
  end
  if #expired > 0 or state.quiet_until > 0 then
    state.quiet_until = 0
    serve_queue()
  end
end

local function acquire(token)
  if token then
    call('DEL', WAKE .. id)
  elseif has_room() then
    token = grant(id, now, holder)
  elseif verb == TRY then
    return BUSY
  else
    token = 0
    put(id, 0, holder)
  end
  prolong()
  if token > 0 then return GRANTED, token end
  local place = tonumber(call('ZSCORE', QUEUED_IDS, id))
  if not place or (verb == HURRY and place > 0) then
    call('ZADD', QUEUED_IDS, text(verb == HURRY and now - HEAD_START or now), id)
  end
  return QUEUED
end

local function renew(token)
  if not token then return LOST end
  prolong()
  return DONE
end

local function reclaim(token)
  if token then discard(id, token) end
  put(id, old_token, holder)
  prolong()
  state.held = state.held + 1
  return quiet and state.held <= limit and DONE or LOST
end

local function release(token)
  if not token then return quiet and DONE or LOST end
  if token > 0 then state.releases = state.releases + 1 end
  discard(id, token)
  serve_queue()
  return DONE
end

local function close()
  for _, ticket in ipairs(call('HKEYS', TICKETS)) do
    call('DEL', WAKE .. ticket)
    if find(ticket) == 0 then wake(ticket, CLOSED, 0) end
  end
  call('DEL', STATE, TICKETS, EXPIRY, QUEUED_IDS)
end

-- Not cjson's numbers, which have too few digits for a token.
local function report(waiters)
  local holders = {}
  for _, ticket in ipairs(call('HKEYS', TICKETS)) do
    local token, since, who = find(ticket)
    if token > 0 then holders[#holders + 1] = {token, since, who} end
  end
  table.sort(holders, function(a, b) return a[1] < b[1] end)
  for i, each in ipairs(holders) do
    holders[i] = string.format('{"holder":%s,"token":%d,"held_ms":%d}', cjson.encode(each[3]),
      each[1], (now - each[2]) / 1000)
  end
  return string.format('{"name":%s,"limit":%d,"held":%d,"waiters":%d,"acquires":%d,' ..
    '"releases":%d,"expiries":%d,"mean_wait_ms":%.3f,"holders":[', cjson.encode(name), limit,
    state.held, waiters, state.acquires, state.releases, state.expiries,
    state.waited / 1000 / math.max(state.acquires, 1)) .. table.concat(holders, ',') .. ']}'
end

local function save()
  local changes = {}
  for i, field in ipairs(FIELDS) do
    if state[field] ~= stored[i] then
      changes[#changes + 1] = field
      changes[#changes + 1] = text(state[field])
    end
  end
  if #changes > 0 then call('HSET', STATE, unpack(changes)) end
end

-- The server has no timers, so waiters come back when the next ticket may expire.
-- To a new handle, a server that has just started looks the same whether it is new or has lost its
-- data. So the handle lets holders, if there are any, report back first.
local function recheck_ms(outcome)
  if seen == 0 and verb == OPEN then return math.max(0, math.ceil((settled - now) / 1000)) end
  if outcome ~= QUEUED then return 0 end
  local due = quiet and state.quiet_until or call('ZRANGE', EXPIRY, 0, 0, 'WITHSCORES')[2]
  return math.max(1, math.ceil((due - now) / 1000))
end

if not quiet then sweep() end
local handlers = {[TRY] = acquire, [QUEUE] = acquire, [HURRY] = acquire, [RENEW] = renew,
  [RECLAIM] = reclaim, [RELEASE] = release}
local outcome, token, waiters = DONE, nil, 0
if handlers[verb] then
  outcome, token = handlers[verb]((find(id)))
else
  waiters = call('ZCARD', QUEUED_IDS)
end
if verb == CLOSE then close() else save() end
call('HSET', SERVER, 'clock', text(now))
return {outcome, now, token or 0, limit, state.held, waiters,
  recheck_ms(outcome), verb == REPORT and report(waiters) or '', unpack(expired)}
