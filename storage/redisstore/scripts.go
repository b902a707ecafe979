package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimiter/ratelimiter/internal/backend"
)

// largestJournal is the length at which a value must be compacted before it may
// grow. The longest snapshot, a full sliding log, is a third of it.
const largestJournal = 128 << 10

// appendScript has two arguments for each key: a frame of ops (empty to only read) and
// the least time to live in milliseconds (0: for ever). It returns each key's
// value from before the frame, empty for one of another type, and last the stamp.
// A value that is of another format or too long is left alone. Any further
// arguments are pairs of a key's number and the milliseconds that debt adds.
var appendScript = newScript(fmt.Sprintf(`
local time = redis.call('TIME')
local stamp = struct.pack('>I4I4', time[1], time[2])
local values = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
	local value, frame, ttl = values[i], ARGV[2*i-1], ARGV[2*i]
	if value then
		if frame ~= '' and (value:byte() == %[1]d or value:byte() == %[4]d) and #value < %[3]d then
			redis.call('APPEND', key, stamp .. frame)
			if ttl == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ttl, 'GT') end
		end
	elseif redis.call('EXISTS', key) == 1 then
		values[i] = ''
	elseif frame ~= '' then
		value = '\%[1]d\%[2]d' .. stamp .. frame
		if ttl == '0' then redis.call('SET', key, value) else redis.call('SET', key, value, 'PX', ttl) end
	end
end
for i = 2*#KEYS + 1, #ARGV, 2 do
	local key = KEYS[tonumber(ARGV[i])]
	local ttl = redis.call('PTTL', key)
	if ttl >= 0 then redis.call('PEXPIRE', key, string.format('%%.0f', math.min(ttl + ARGV[i+1], 1e15))) end
end
values[#KEYS+1] = stamp
return values`, backend.Blank[0], backend.Blank[1], largestJournal, backend.FormatPeriods))

// compactScript has two arguments for each key: a start of its value, and a
// snapshot that comes to the same. Equal bytes mean equal state, so it is right
// whatever has happened to the key since it was read.
var compactScript = newScript(`
local values = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
	local value, start = values[i], ARGV[2*i-1]
	if value and value:sub(1, #start) == start then
		redis.call('SET', key, ARGV[2*i] .. value:sub(#start + 1), 'KEEPTTL')
	end
end
return 0`)

// swapScript is Store: its arguments are the value expected, the new one, and its time to live.
var swapScript = newScript(`
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1`)

type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

// A scriptCall is one call of a script.
type scriptCall struct {
	script *script
	keys   []string
	args   []any // as go-redis takes them
	reply  *redis.Cmd
}

// once keeps go-redis from sending a command again after a lost reply, which would charge twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// send makes the calls in one round trip, or two if the server has lost a script.
func (s *Storage) send(ctx context.Context, calls []*scriptCall) {
	s.pipeline(ctx, calls, func(sc *script) (string, string) { return "evalsha", sc.hash })
	var again []*scriptCall
	for _, r := range calls {
		if redis.HasErrorPrefix(r.reply.Err(), "NOSCRIPT") { // so nothing ran
			again = append(again, r)
		}
	}
	if again != nil {
		s.pipeline(ctx, again, func(sc *script) (string, string) { return "eval", sc.source })
	}
}

func (s *Storage) pipeline(ctx context.Context, calls []*scriptCall, spell func(*script) (command, body string)) {
	pipe := s.client.Pipeline()
	for _, r := range calls {
		command, body := spell(r.script)
		args := append(make([]any, 0, 3+len(r.keys)+len(r.args)), command, body, len(r.keys))
		for i := range r.keys {
			args = append(args, r.keys[i])
		}
		r.reply = redis.NewCmd(ctx, append(args, r.args...)...)
		r.reply.SetFirstKeyPos(3)
		_ = pipe.Process(ctx, once{r.reply}) // only queues
	}
	_, err := pipe.Exec(ctx)
	for _, r := range calls {
		if r.reply.Err() == nil && r.reply.Val() == nil { // it was never sent
			r.reply.SetErr(err)
		}
	}
}
