package rig

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAReservedAddressIsExclusiveButCanBeListenedOn(t *testing.T) {
	address := reserveAddress(t)
	if reserve(t, address) == nil {
		t.Errorf("%s was reserved twice", address)
	}
	listener, err := net.Listen("tcp", address)
	must(t, err)
	must(t, listener.Close())
}

func TestAnAddressInUseIsNotReserved(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	if reserve(t, listener.Addr().String()) == nil {
		t.Errorf("%s was reserved while in use", listener.Addr())
	}
}

// The test runs itself as the parent. The child holds a FIFO open, which shows when it dies.
func TestAChildDiesWithAKilledParent(t *testing.T) {
	const fifoVariable = "RIG_TEST_FIFO"
	if fifo := os.Getenv(fifoVariable); fifo != "" {
		spawn(t, "/bin/sh", "-c", `exec >"$1"; for i in 1 2 3 4 5 6 7 8 9; do sleep 2 >/dev/null; done; echo survived`, "child", fifo)
		fmt.Println("spawned")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), fifoVariable+"="+fifo, "TMPDIR="+dir)
	_, inErr := parent.StdinPipe()
	out, outErr := parent.StdoutPipe()
	must(t, errors.Join(inErr, outErr, parent.Start()))
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "spawned\n" {
		t.Fatalf("the parent printed %q", line)
	}
	child, err := os.Open(fifo)
	must(t, err)
	defer child.Close()

	must(t, parent.Process.Kill())
	_ = parent.Wait()

	if text, err := io.ReadAll(child); err != nil || len(text) > 0 {
		t.Errorf("the child outlived its parent: %q, %v", text, err)
	}
}
