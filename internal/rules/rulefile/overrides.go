package rulefile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/algorithms"
	"github.com/ratelimiter/ratelimiter/internal/web"
)

// overrides are a rule's limits for certain keys. Each way of naming keys gives an index
// into listed, and is nil if the rule does not use it.
type overrides struct {
	listed         []override
	byKey          map[string]int // the normal form
	byDigest       map[[sha256.Size]byte]int
	byIPv4, byIPv6 *rangeIndex

	ipv6Suffix string // what follows the address in the key of an IPv6 client, as in "/64"
}

type override struct {
	quota   algorithms.Quota
	isRange bool
}

// Override returns the quota that the file gives to a key in normal form. The key itself
// comes before its digest, and that before the narrowest range that it is in.
func (r *Rule) Override(key string) (algorithms.Quota, bool) {
	o := r.overrides
	if o == nil || key == "" {
		return algorithms.Quota{}, false
	}
	i, found := o.byKey[key]
	if !found && o.byDigest != nil {
		i, found = o.byDigest[sha256.Sum256(append(make([]byte, 0, 256), key...))] // a usual token stays on the stack
	}
	if !found && (o.byIPv4 != nil || o.byIPv6 != nil) {
		i, found = o.findRange(key)
	}
	if !found {
		return algorithms.Quota{}, false
	}
	return o.listed[i].quota, true
}

func (o *overrides) findRange(key string) (i int, found bool) {
	if strings.Count(key, ".") != 3 && strings.Count(key, ":") < 2 { // netip would allocate an error for each such key
		return 0, false
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(key, o.ipv6Suffix))
	switch addr = addr.Unmap(); {
	case err != nil:
		return 0, false
	case addr.Is4():
		return o.byIPv4.find(addr)
	}
	return o.byIPv6.find(addr)
}

// OverrideQuotas yields the quota of each override.
func (r *Rule) OverrideQuotas() iter.Seq[algorithms.Quota] {
	return func(yield func(algorithms.Quota) bool) {
		for _, o := range r.overrides.all() {
			if !yield(o.quota) {
				return
			}
		}
	}
}

func (o *overrides) all() []override {
	if o == nil {
		return nil
	}
	return o.listed
}

// No error about an override quotes its key, which may be a secret.
var errTwoOverrides = errors.New("this key has two overrides; remove one")

func (r *Rule) readOverrides(f *ruleFields, clients *web.Clients) {
	if !f.Overrides.present() {
		return
	}
	o := &overrides{byKey: map[string]int{}, ipv6Suffix: "/" + strconv.Itoa(clients.IPv6Bits())}
	r.overrides = o
	ranges := map[netip.Prefix]int{}
	spellings := map[string]string{} // of the keys that were not written in their normal form
	for written, entry := range f.Overrides.entries("an override") {
		if r.Key.Is(Global) {
			entry.fail("a global rule has only one key, so no overrides; remove them, or change the key")
			return
		}
		quota := r.readOtherQuota(entry, &f.quotaFields)
		if r.Key.hasDigest(written) {
			entry.check(o.addDigest(written, quota))
			continue
		}
		// Under a rule with no key, a backend may give a range's very text as its key. So that
		// text is a key as well, and a second spelling of the range is only a key.
		prefix, isRange := r.Key.parseRange(written, clients)
		if _, repeated := ranges[prefix]; isRange && !repeated {
			ranges[prefix] = o.add(quota, true)
			if r.Key.Is(Caller) {
				o.byKey[written] = ranges[prefix]
			}
			continue
		} else if isRange && r.Key.Is(IP) {
			entry.check(errTwoOverrides)
			continue
		}
		key, err := r.Key.Parse(written, clients)
		if err != nil {
			entry.check(r.Key.explainRanges(err, written, clients))
			continue
		}

		// The first release told these spellings apart, so its files may list both.
		i, repeated := o.byKey[key]
		switch respelled := repeated && cmp.Or(spellings[key], key) != written && !f.IgnoreCase.present(); {
		case respelled && r.Key.Is(BasicAuth) && r.Key.Parts[0].IgnoreCase: // the backend has users whose names differ only in case
			r.Key.Parts[0].IgnoreCase = false
			r.readOverrides(f, clients)
			return
		case respelled && r.Key.Is(Header):
			if written == key {
				o.listed[i].quota = quota
			}
			continue
		case repeated:
			entry.check(errTwoOverrides)
		}
		o.byKey[key] = o.add(quota, false)
		if written != key {
			spellings[key] = written
		}
	}
	o.byIPv4, o.byIPv6 = newRangeIndex(ranges, netip.Addr.Is4), newRangeIndex(ranges, netip.Addr.Is6)
}

func (o *overrides) add(quota algorithms.Quota, isRange bool) (index int) {
	o.listed = append(o.listed, override{quota, isRange})
	return len(o.listed) - 1
}

const digestPrefix = "sha256:"

// hasDigest reports whether an override's key, or a part of it, is meant as a digest. With
// "SHA256:" it must look like one in full, since the fingerprint of an SSH key begins so too.
func (k *Key) hasDigest(written string) bool {
	return slices.ContainsFunc(strings.SplitN(written, ",", len(k.Parts)), func(part string) bool {
		_, whole := parseDigest(strings.TrimSpace(part))
		return whole || strings.HasPrefix(strings.TrimSpace(part), digestPrefix)
	})
}

func parseDigest(text string) (digest [sha256.Size]byte, ok bool) {
	if len(text) != len(digestPrefix)+2*sha256.Size || !strings.EqualFold(text[:len(digestPrefix)], digestPrefix) {
		return digest, false
	}
	_, err := hex.Decode(digest[:], []byte(text[len(digestPrefix):]))
	return digest, err == nil
}

func (o *overrides) addDigest(written string, quota algorithms.Quota) error {
	digest, ok := parseDigest(written)
	switch _, repeated := o.byDigest[digest]; {
	case !ok && strings.Contains(written, ","):
		return errors.New("a digest can stand only for a whole key; write each part of a list as it is")
	case !ok:
		return errors.New(`"sha256:" must be followed by all 64 hex digits of the key's digest; make them with: printf %s KEY | sha256sum`)
	case digest == sha256.Sum256(nil):
		return errors.New("this is the digest of an empty key; make it again with: printf %s KEY | sha256sum")
	case repeated:
		return errTwoOverrides
	case o.byDigest == nil:
		o.byDigest = map[[sha256.Size]byte]int{}
	}
	o.byDigest[digest] = o.add(quota, false)
	return nil
}

// parseRange reads a range of whole clients, if k is one that goes by address.
func (k *Key) parseRange(written string, clients *web.Clients) (netip.Prefix, bool) {
	if !k.Is(IP) && !k.Is(Caller) || !strings.Contains(written, "/") {
		return netip.Prefix{}, false
	}
	prefix, err := netip.ParsePrefix(written)
	if prefix.Addr().Is6() && prefix.Bits() == clients.IPv6Bits() && (k.Is(IP) || written == prefix.Masked().String()) {
		return prefix, false // the key of one client
	}
	prefix = web.Unmapped(prefix).Masked()
	return prefix, err == nil && (prefix.Addr().Is4() || prefix.Bits() <= clients.IPv6Bits())
}

// explainRanges adds to an error of [Key.Parse] which ranges an override can have.
func (k *Key) explainRanges(err error, written string, clients *web.Clients) error {
	switch _, notRange := netip.ParsePrefix(written); {
	case !errors.Is(err, ErrNoAddress):
		return err
	case !k.Is(IP):
		return fmt.Errorf(`%w; a range works only if "ip" is the rule's whole key`, err)
	case notRange == nil:
		return fmt.Errorf("an IPv6 client is a whole /%d, so this range is only a part of one; widen it, or raise ipv6Bits", clients.IPv6Bits())
	}
	return fmt.Errorf(`%w, or for a range, such as "10.0.0.0/8"`, err)
}
