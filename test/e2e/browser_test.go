//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// browser drives one tab of Chromium through the DevTools protocol, on the pipes that Chromium has for it.
type browser struct {
	t       *testing.T
	in, out *os.File
	replies *bufio.Reader
	session string
	serial  int
}

type browserMessage struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

func openBrowser(t *testing.T) *browser {
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skip("THE STATUS PAGE WAS NOT TESTED IN A BROWSER: there is no chromium on PATH")
	}
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync",
		"--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars",
		"--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // it does not start as root otherwise
	}
	b := &browser{t: t}
	commands, in, err := os.Pipe()
	b.must(err)
	out, replies, err := os.Pipe()
	b.must(err)
	b.in = in
	b.out = out
	b.replies = bufio.NewReader(out)
	cmd := exec.Command("chromium", flags...)
	cmd.ExtraFiles = []*os.File{commands, replies}
	b.must(cmd.Start())
	commands.Close()
	replies.Close()
	t.Cleanup(func() {
		in.Close() // on which Chromium exits
		defer time.AfterFunc(20*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		out.Close()
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", `{"url": "about:blank"}`, &tab)
	b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, tab.TargetID), &tab)
	b.session = tab.SessionID
	b.call("Page.enable", "{}", nil)
	b.call("Log.enable", "{}", nil)
	return b
}

func (b *browser) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("chromium: %v", err)
	}
}

func (b *browser) send(method, params string) {
	b.serial++
	_, err := fmt.Fprintf(b.in, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", b.serial, b.session, method, params)
	b.must(err)
}

// await also fails the test if the page's security policy blocks anything, such as its own style sheet or form.
func (b *browser) await(wanted func(browserMessage) bool) browserMessage {
	b.t.Helper()
	b.must(b.out.SetReadDeadline(time.Now().Add(2 * time.Minute)))
	for {
		data, err := b.replies.ReadBytes(0)
		b.must(err)
		var m browserMessage
		b.must(json.Unmarshal(data[:len(data)-1], &m))
		if m.Error != nil || m.Method == "Log.entryAdded" && strings.Contains(string(m.Params), `"security"`) {
			b.t.Fatalf("chromium: %s", data)
		} else if wanted(m) {
			return m
		}
	}
}

func (b *browser) call(method, params string, result any) {
	b.t.Helper()
	b.send(method, params)
	if reply := b.await(func(m browserMessage) bool { return m.ID == b.serial }); result != nil {
		b.must(json.Unmarshal(reply.Result, result))
	}
}

func quoted(text string) []byte {
	data, _ := json.Marshal(text) // any string can be
	return data
}

// eval returns the text that a script gives.
func (b *browser) eval(script string) string {
	b.t.Helper()
	var reply struct {
		Result struct{ Value, Description string }
	}
	b.call("Runtime.evaluate", fmt.Sprintf(`{"expression": %s}`, quoted(script)), &reply)
	if reply.Result.Description != "" {
		b.t.Fatalf("%s: %s", script, reply.Result.Description)
	}
	return reply.Result.Value
}

// navigate runs a script that leaves the page, and waits for the next.
func (b *browser) navigate(script string) {
	b.t.Helper()
	b.send("Runtime.evaluate", fmt.Sprintf(`{"expression": %s}`, quoted(script)))
	b.await(func(m browserMessage) bool {
		if strings.Contains(string(m.Result), "exceptionDetails") {
			b.t.Fatalf("%s failed on:\n%s", script, b.text())
		}
		return m.Method == "Page.loadEventFired"
	})
}

func (b *browser) open(url string) { b.navigate(fmt.Sprintf("location.assign(%s)", quoted(url))) }

func (b *browser) click(text string) {
	b.t.Helper()
	b.navigate(fmt.Sprintf("[...document.links].find(a => a.innerText == %s).click()", quoted(text)))
}

func (b *browser) search(text string) {
	b.t.Helper()
	b.navigate(fmt.Sprintf("document.querySelector('input').value = %s; document.forms[0].requestSubmit()", quoted(text)))
}

// text returns what is visible, on one line.
func (b *browser) text() string {
	return strings.Join(strings.Fields(b.eval("document.body.innerText")), " ")
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride",
		fmt.Sprintf(`{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`, width, height), nil)
}

func (b *browser) screenshot(path string) {
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", "{}", &picture)
	b.must(os.WriteFile(path, picture.Data, 0o644))
}
