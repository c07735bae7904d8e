package plan

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// On standard output, kubectl cluster-info dump puts each container's log between two lines that differ only in these words.
const logStart, logEnd = "\n==== START logs for ", "==== END logs for "

// logFilter leaves of each log only its line ends, so that errors name the right line.
type logFilter struct {
	text *bufio.Reader
	// end is the line that ends the present log, or nil outside one. It may follow the log's last word.
	end []byte
}

func withoutLogs(text io.Reader) io.Reader {
	return &logFilter{text: bufio.NewReaderSize(text, 256<<10)}
}

func (f *logFilter) Read(p []byte) (int, error) {
	p = p[:min(len(p), f.text.Size()/8)]
	for len(p) > 0 {
		marker := f.end
		if marker == nil {
			marker = []byte(logStart)
		}
		// A marker that starts within the bytes to return lies wholly in the window.
		window, err := f.text.Peek(len(p) + len(marker))
		passed, _, _ := bytes.Cut(window, marker)
		passed = passed[:min(len(passed), len(p))]
		switch {
		case len(window) == 0 && f.end != nil && errors.Is(err, io.EOF):
			return 0, errors.New("the file is cut off in a container's log")
		case len(window) == 0:
			return 0, err
		case f.end == nil && len(passed) > 0:
			return f.text.Read(p[:len(passed)])
		case f.end == nil:
			_, _ = f.text.Discard(len(marker)) // it has been peeked at
			line, _ := f.text.Peek(1024)       // more than the longest names
			container, _, _ := strings.Cut(string(line), "====")
			f.end = []byte(logEnd + container + "====")
			return copy(p, "\n"), nil
		case len(passed) == 0:
			_, _ = f.text.Discard(len(marker))
			f.end = nil
		default:
			lines := bytes.Count(passed, []byte("\n"))
			_, _ = f.text.Discard(len(passed))
			if lines > 0 {
				return copy(p, strings.Repeat("\n", lines)), nil
			}
		}
	}
	return 0, nil
}
