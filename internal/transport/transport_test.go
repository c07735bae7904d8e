package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLimitedRefusesALongReplyRatherThanCutIt(t *testing.T) {
	server := Func(func(*http.Request) (*http.Response, error) {
		return &http.Response{Body: io.NopCloser(strings.NewReader("12345"))}, nil
	})
	for size, fits := range map[int64]bool{4: false, 5: true} {
		reply, err := Limited(size, server).RoundTrip(httptest.NewRequest(http.MethodGet, "/", nil))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(reply.Body); (err == nil) != fits {
			t.Errorf("with a limit of %d, reading 5 bytes gave %v", size, err)
		}
	}
}

func TestKubernetesEndsASilentListAndLeavesAWatch(t *testing.T) {
	slow := Func(func(request *http.Request) (*http.Response, error) {
		select {
		case <-request.Context().Done():
			return nil, request.Context().Err()
		case <-time.After(time.Hour):
			return &http.Response{Body: http.NoBody}, nil
		}
	})
	synctest.Test(t, func(t *testing.T) {
		for path, want := range map[string]error{"/pods": context.DeadlineExceeded, "/pods?watch=true": nil} {
			if _, err := Kubernetes(slow).RoundTrip(httptest.NewRequest(http.MethodGet, path, nil)); !errors.Is(err, want) {
				t.Errorf("%s gave %v, want %v", path, err, want)
			}
		}
	})
}
