package service

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ratelimiter/ratelimiter/bench/measure"
	"github.com/ratelimiter/ratelimiter/internal/testing/servicetest"
	"github.com/ratelimiter/ratelimiter/internal/testing/testserver"
)

// A rig starts servers on core 0. Its methods return their URLs.
type rig struct {
	measure.Servers
	dir, binary string
}

func newRig() *rig {
	r := new(rig)
	r.dir = r.TempDir()
	r.binary = measure.Must(servicetest.Build(r.dir))
	measure.Check(exec.Command("go", "build", "-o", r.dir, "github.com/ratelimiter/ratelimiter/bench/service/empty").Run())
	return r
}

func onCore(core string, argv ...string) []string {
	return append([]string{"taskset", "-c", core}, argv...)
}

// ours has its metrics on, as every Service does. It is in memory unless flags name another storage.
func (r *rig) ours(rules string, flags ...string) string {
	return servicetest.Start(r, rules, append(onCore("0", r.binary, "-storage=memory"), flags...)...).URL
}

func (r *rig) empty() string {
	address := testserver.FreeAddr(r)
	return r.peer(address, filepath.Join(r.dir, "empty"), address)
}

// empty_gif is the cheapest answer that comes after limit_req; return comes before it.
const nginxConfig = `daemon off; master_process off; pid pid; error_log stderr crit;
events {}
http {
	access_log off;
	keepalive_requests 1000000000;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	limit_req_zone $http_x_rate_limit_key zone=keys:128m rate=%s;
	server { listen %s; location / { limit_req zone=keys %s; limit_req_status 429; empty_gif; } }
}`

func (r *rig) nginx(refusing bool) string {
	rate, burst := "1000000r/s", "burst=1000000 nodelay"
	if refusing {
		rate, burst = "1r/m", ""
	}
	address, dir := testserver.FreeAddr(r), r.TempDir()
	config := filepath.Join(dir, "nginx.conf")
	measure.Check(os.WriteFile(config, fmt.Appendf(nil, nginxConfig, rate, address, burst), 0o600))
	return r.peer(address, testserver.Require(r, "nginx"), "-e", "stderr", "-p", dir, "-c", config)
}

func (r *rig) peer(address string, argv ...string) string {
	servicetest.Run(r, os.Stderr, onCore("0", argv...)...)
	if !servicetest.Eventually(func() bool {
		_, err := servicetest.Try("GET", "http://"+address, "")
		return err == nil
	}) {
		r.Fatalf("%s did not come up", argv[0])
	}
	return "http://" + address
}

// A load is the requests that wrk sends.
type load struct {
	key     string // in Lua, of the request's number i
	header  string // that carries the key; X-Rate-Limit-Key if empty
	routes  int    // how many it spreads over; 0 means 1
	fresh   bool   // numbers never repeat; otherwise there are 10,000
	refused bool   // most should be
}

const script = `
local function render(i)
	return "GET /r" .. i %% %d .. "/7 HTTP/1.1\r\nHost: bench\r\n%s: " .. %s .. "\r\n\r\n"
end
local fresh, n, ready = %t, (os.time() %% 100000) * 1e7, {}
function init() for i = 0, 9999 do ready[i] = render(i) end end
function request()
	n = n + 1
	return fresh and render(n) or ready[n %% 10000]
end
function done(s, latency)
	local e = s.errors
	print("result", s.requests / s.duration * 1e6, latency:percentile(99) / 1e3, e.status / s.requests, e.connect + e.read + e.write + e.timeout)
end`

// wrk sends a load for a second, on 64 connections. The p99 is in milliseconds.
func (r *rig) wrk(url string, l load) (perSecond, p99 float64) {
	path := filepath.Join(r.dir, "load.lua")
	measure.Check(os.WriteFile(path, fmt.Appendf(nil, script, max(l.routes, 1), cmp.Or(l.header, "X-Rate-Limit-Key"), l.key, l.fresh), 0o600))
	argv := onCore("1", testserver.Require(r, "wrk"), "-t1", "-c64", "-d1s", "-s", path, url)
	out := string(measure.Must(exec.Command(argv[0], argv[1:]...).Output()))

	var refused, failed float64
	_, result, _ := strings.Cut(out, "result")
	if _, err := fmt.Sscan(result, &perSecond, &p99, &refused, &failed); err != nil || failed > 0 || l.refused && refused < 0.5 || !l.refused && refused > 0 {
		r.Fatalf("the answers were not those of the load %+v:\n%s", l, out)
	}
	return perSecond, p99
}
