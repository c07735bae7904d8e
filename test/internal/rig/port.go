package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Linux and macOS give out ports from 32768 up to outgoing connections, so a port below that stays free
// until its program listens, and while the API server is away.
const firstPort, portCount = 20000, 12000

// reserveAddress returns a loopback address that is the test's alone until it ends.
func reserveAddress(t T) string {
	t.Helper()
	var err error
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", firstPort+rand.IntN(portCount))
		if err = reserve(t, address); err == nil {
			return address
		}
	}
	t.Fatalf("no free port on loopback: %v", err)
	return ""
}

// reserve holds the UDP port of the same number as a lock: rigs in other processes see it,
// the kernel frees it however we exit, and the TCP port stays free for the child.
func reserve(t T, address string) error {
	lock, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	probe, err := net.Listen("tcp", address)
	if err != nil {
		_ = lock.Close()
		return err
	}
	t.Cleanup(func() { _ = lock.Close() })
	return probe.Close()
}
