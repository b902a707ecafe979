package redisstore

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

const (
	// largestJournal is the length at which a value must be compacted before it may
	// grow. The longest snapshot of a period, a full sliding log, is a third of it.
	largestJournal = 512 << 10

	// A shorter value is rewritten with each op, since APPEND doubles its memory. A
	// longer one is appended to, and only its end is read. Lua pays for each byte
	// of that, so a short end is tried first.
	longValue = 400
	shortEnd  = 256
	longEnd   = 2048

	argsPerKey = 5
)

// A frame is identified by its stamp: Redis runs one script at a time, and none takes under
// a microsecond. If a coarse clock gives two frames one stamp, the scripts match neither.

// appendScript appends a frame of ops to each key, and returns what the key held
// before, then the stamp, then the numbers of any keys for which there was no memory.
//
// The last argument says whether the values are long. Before it, each key has:
//
//	frame     empty to only read
//	known     the stamp of the last frame that the caller has replayed, or empty
//	snapshot  what that comes to; it replaces a short value that still ends there
//	ttl       for such a value or a new one, in milliseconds; 0 is for ever
//	lifetime  for any other: by how much the ops can extend it, up to what, and beyond that
//
// A key's reply is nil if it was absent, 1 if the snapshot replaced it, a list of its
// end from the known frame on, or else its value: empty if it has another type. A
// value that is of another format or too long is left alone.
var appendScript = newScript(fmt.Sprintf(`
local keys, args, call, pcall, find, byte = KEYS, ARGV, redis.call, redis.pcall, string.find, string.byte
local time = call('TIME')
local stamp = struct.pack('>I4I4', time[1], time[2])
local count, long = #keys, args[#args] == '1'
local replies = long and {} or call('MGET', unpack(keys))
replies[count+1] = stamp

local function ttl_after(key, lifetime)
	local step, horizon, debt = struct.unpack('>ddd', lifetime)
	local left = call('PTTL', key)
	local ttl = math.max(left, math.min(left + step, horizon)) + debt
	return (left == -1 or ttl > %[6]d) and '0' or string.format('%%.0f', ttl)
end

local function find_in_end(key, from, known)
	local value = pcall('GETRANGE', key, from, '-1')
	return value, type(value) == 'string' and find(value, known, 1, true)
end

for i = 1, count do
	local key, value, frame, known = keys[i], replies[i], args[5*i-4], args[5*i-3]
	local at, new, ttl, result
	if long then
		value, at = find_in_end(key, '-%[8]d', known)
		if not at then value, at = find_in_end(key, '-%[5]d', known) end
		if at and find(value, known, at + 1, true) then at = nil end
		if not at then value = call('MGET', key)[1] end
		replies[i] = at and {value:sub(at)} or value
	elseif value and known ~= '' then
		at = find(value, known, 1, true)
		local size = at and byte(value, at + 8)
		if not size or size > 127 or at + size + 12 ~= #value then at = nil end
	end

	if at and not long then
		replies[i], new, ttl = 1, args[5*i-2] .. stamp .. frame, args[5*i-1]
	elseif frame == '' then
		if not value and call('EXISTS', key) == 1 then replies[i] = '' end
	elseif not value then
		local first = '\%[1]d\0' .. stamp .. frame
		ttl = args[5*i-1]
		if ttl == '0' then result = pcall('SET', key, first, 'NX') else result = pcall('SET', key, first, 'NX', 'PX', ttl) end
		if not result then replies[i] = '' end
	elseif not at and (byte(value) ~= %[1]d and byte(value) ~= %[2]d and byte(value) ~= %[7]d or #value >= %[3]d) then
	elseif at or #value >= %[4]d then
		result = pcall('APPEND', key, stamp .. frame)
		if type(result) == 'number' then
			result, ttl = nil, ttl_after(key, args[5*i])
			if ttl == '0' then call('PERSIST', key) else call('PEXPIRE', key, ttl) end
		end
	else
		new, ttl = value .. stamp .. frame, ttl_after(key, args[5*i])
	end

	if new then
		result = ttl == '0' and pcall('SET', key, new) or pcall('SET', key, new, 'PX', ttl)
	end
	if result and result.err then
		if not find(result.err, 'OOM', 1, true) then return result end
		replies[#replies+1] = i
	end
end
return replies`, backend.FormatOnePeriod, backend.FormatPeriods, largestJournal, longValue, longEnd, backend.Forever.Milliseconds(), backend.FormatLeases, shortEnd))

// compactScript has two arguments for each key: some frames of its value, and a
// snapshot that comes to the same as all up to their end. It is right whatever has
// happened to the key since it was read.
var compactScript = newScript(`
local values = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
	local value, frames = values[i], ARGV[2*i-1]
	local at = value and value:find(frames, 1, true)
	if at and not value:find(frames:sub(1, 8), at + #frames, true) then
		redis.call('SET', key, ARGV[2*i] .. value:sub(at + #frames), 'KEEPTTL')
	end
end
return 0`)

// extendScript has each key live at least so many milliseconds; 0 is for ever.
var extendScript = newScript(`
local left = redis.call('PTTL', KEYS[1])
if ARGV[1] == '0' then return redis.call('PERSIST', KEYS[1]) end
if left >= 0 and left < tonumber(ARGV[1]) then return redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return 0`)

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
	{'TIME'}, {'SET', key, 'x', 'PX', 5000}, {'SET', key, 'x', 'KEEPTTL'}, {'GET', key}, {'MGET', key}, {'GETRANGE', key, 0, 0},
	{'EXISTS', key}, {'APPEND', key, 'x'}, {'PTTL', key}, {'PERSIST', key}, {'PEXPIRE', key, 5000}, {'DEL', key},
} do
	local result = redis.pcall(unpack(command))
	if type(result) == 'table' and result.err then return {err = result.err .. ', in ' .. command[1]} end
end
return 0`)

type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }
