package cli

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestFenceClosesForGoodBeforeAStandbyMayLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFence(10*time.Second, 15*time.Second)
		want := func(when string, open bool) {
			t.Helper()
			if err := f.check(); (err == nil) != open {
				t.Errorf("%s the fence says %v", when, err)
			}
		}
		time.Sleep(time.Hour)
		want("on a standby", true)
		_ = f.renew(func() error { time.Sleep(5 * time.Second); return nil })
		time.Sleep(5 * time.Second)
		want("at the renew deadline", true)
		_ = f.renew(func() error { return errors.New("refused") })
		time.Sleep(3 * time.Second)
		want("13 s after the last renewal was sent", false)
		_ = f.renew(func() error { return nil })
		want("after a late renewal", false)
	})
}
