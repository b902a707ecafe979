package redisstore

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/core/backend"
	"github.com/ratelimiter/ratelimiter/internal/core/entry"
)

// appendScript carries out a shared.Append on each key. It knows nothing of algorithms.
//
// Each key has five arguments: seen, snapshot, frame, ttl (empty to only read) and limits, which packs
// the offset and the growth. Two more say whether it may write, and how many keys have the offset 0;
// those come first. It returns the stamp and then, for each key whose value was not just as seen,
// its number, whether the value had what was seen, and what followed that or else all of it.
var appendScript = newScript(fmt.Sprintf(`
local call, keys, args = redis.call, KEYS, ARGV
local may_write, short = args[#args-1] == 'write', tonumber(args[#args])
local time = call('TIME')
local stamp = struct.pack('>I4I4', time[1], time[2])
local values = short > 0 and call('MGET', unpack(keys, 1, short)) or {}
local replies, blank, has_journal = {stamp}, '\%[1]d\0', {[%[1]d] = true, [%[2]d] = true, [%[3]d] = true}

local function set(key, value, ttl, ...)
	if ttl == '0' then return call('SET', key, value, ...) end
	return call('SET', key, value, 'PX', ttl, ...)
end

local function append(key, added, ttl)
	call('APPEND', key, added)
	if ttl == '0' then call('PERSIST', key) else call('PEXPIRE', key, ttl) end
end

local function grown(key, ttl, limits)
	local _, step, horizon = struct.unpack('>ddd', limits)
	local left = call('PTTL', key)
	local longest = math.max(tonumber(ttl), left, math.min(left + step, horizon))
	return (ttl == '0' or left == -1 or longest > %[4]d) and '0' or string.format('%%.0f', longest)
end

for i = 1, #keys do
	local key, tail = keys[i], values[i]
	local seen, snapshot, frame, ttl, limits = args[5*i-4], args[5*i-3], args[5*i-2], args[5*i-1], args[5*i]
	local writes, added = may_write and ttl ~= '', frame ~= '' and stamp .. frame or ''
	if i > short then tail = redis.pcall('GETRANGE', key, (struct.unpack('>d', limits)), -1) end

	if seen ~= '' and (tail == seen or type(tail) == 'string' and tail:sub(1, #seen) == seen) then
		local rest = '' -- what others have added since
		if tail ~= seen then
			rest = tail:sub(#seen + 1)
			replies[#replies+1] = {i, 1, rest}
			if writes then ttl = grown(key, ttl, limits) end
		end
		if writes and snapshot ~= '' then set(key, snapshot .. rest .. added, ttl) elseif writes then append(key, added, ttl) end
	else
		local value = tail
		if i > short then value = call('MGET', key)[1] end
		if value then
			if writes and has_journal[value:byte()] then set(key, value .. added, grown(key, ttl, limits)) end
		elseif writes and added ~= '' then
			if not set(key, blank .. added, ttl, 'NX') then value = '' end -- it has another type
		elseif call('EXISTS', key) == 1 then
			value = ''
		end
		replies[#replies+1] = {i, 0, value or nil}
	end
end
return replies`, entry.FormatOnePeriod, entry.FormatPeriods, entry.FormatLeases, backend.Forever.Milliseconds()))

// swapScript is Store: its arguments are the value expected, the new one, and its time to live.
var swapScript = newScript(`
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1`)

// collectScript deletes its keys, and returns how many of them this server had.
var collectScript = newScript(`return redis.call('DEL', unpack(KEYS))`)

// checkScript runs every command that the others do, on a key of its own.
var checkScript = newScript(`
local key = KEYS[1]
for _, command in ipairs{
	{'TIME'}, {'SET', key, 'x', 'PX', 5000}, {'GET', key}, {'MGET', key}, {'GETRANGE', key, 0, 0},
	{'EXISTS', key}, {'APPEND', key, 'x'}, {'PTTL', key}, {'PERSIST', key}, {'PEXPIRE', key, 5000}, {'DEL', key},
} do
	local result = redis.pcall(unpack(command))
	if type(result) == 'table' and result.err then return {err = result.err .. ', in ' .. command[1]} end
end
return 0`)

type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }
