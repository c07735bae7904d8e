package fakeoci

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Call is a request, under the SDK's name for its operation.
type Call struct {
	Operation string
	// ID is the resource in the path.
	ID     string
	Query  url.Values
	Header http.Header
	Body   []byte

	instance string
}

// IsWrite reports whether the call changes anything.
func (c Call) IsWrite() bool {
	return !strings.HasPrefix(c.Operation, "Get") && !strings.HasPrefix(c.Operation, "List")
}

// Fault is what happens to a call in place of its usual answer.
type Fault struct {
	// Status, Code and Message make an error.
	Status        int
	Code, Message string
	// Hang gives no answer until the sender gives up.
	Hang bool
	// Handle runs with the state unlocked. The call takes effect if and when it calls apply, and the reply is lost.
	Handle func(apply func())
}

// Server serves OKE and Core under their version paths, over HTTP or in memory.
type Server struct {
	mu    sync.Mutex
	state State
	mux   *http.ServeMux
}

type reply struct {
	status                      int
	body                        any
	etag, nextPage, workRequest string
}

func failure(status int, code, message string) reply {
	return reply{status: status, body: map[string]string{"code": code, "message": message}}
}

func notFound() reply {
	return failure(http.StatusNotFound, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found.")
}

// New returns an empty tenancy.
func New() *Server {
	s := &Server{state: State{PageSize: 100}, mux: http.NewServeMux()}
	for _, r := range routes() {
		s.mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { s.serve(w, request, r) })
	}
	return s
}

// Edit runs while no call does.
func (s *Server) Edit(change func(*State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, request *http.Request) { s.mux.ServeHTTP(w, request) }

// Do serves a request without a socket, so that time can be virtual.
func (s *Server) Do(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	recorder.Code = 0
	if request.Context().Err() == nil {
		s.ServeHTTP(recorder, request)
	}
	if recorder.Code == 0 {
		return nil, cmp.Or(request.Context().Err(), errors.New("connection reset by peer"))
	}
	response := recorder.Result()
	response.Request = request
	return response, nil
}

func (s *Server) serve(w http.ResponseWriter, request *http.Request, r route) {
	call := Call{
		Operation: r.operation, ID: request.PathValue("id"), Query: request.URL.Query(), Header: request.Header,
		instance: request.PathValue("instance"),
	}
	if request.Body != nil {
		call.Body, _ = io.ReadAll(request.Body) // a short body fails to decode
	}
	var fault Fault
	s.Edit(func(state *State) {
		state.Calls = append(state.Calls, call)
		if state.Intercept != nil {
			fault = state.Intercept(call)
		}
	})
	switch {
	case fault.Hang:
		<-request.Context().Done()
		return
	case fault.Handle != nil:
		fault.Handle(func() { s.Edit(func(state *State) { r.handle(state, call) }) })
		if _, overHTTP := w.(http.Hijacker); overHTTP {
			panic(http.ErrAbortHandler)
		}
		return
	}
	s.Edit(func(state *State) {
		answer := failure(fault.Status, fault.Code, fault.Message)
		if !strings.HasPrefix(request.Header.Get("Authorization"), "Signature ") {
			answer = failure(http.StatusUnauthorized, "NotAuthenticated", "The request is not signed.")
		} else if fault.Status == 0 {
			answer = r.handle(state, call)
		}
		for name, value := range map[string]string{
			"Content-Type": "application/json", "Date": state.now().UTC().Format(http.TimeFormat),
			"opc-request-id": strconv.Itoa(len(state.Calls)), "etag": answer.etag, "opc-next-page": answer.nextPage,
			"opc-work-request-id": answer.workRequest,
		} {
			if value != "" {
				w.Header().Set(name, value)
			}
		}
		w.WriteHeader(cmp.Or(answer.status, http.StatusOK))
		if answer.body != nil {
			_ = json.NewEncoder(w).Encode(answer.body) // the sender may have left
		}
	})
}

func decode(call Call, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(call.Body))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func page[T any](s *State, call Call, items []T) reply {
	size := s.PageSize
	if limit, err := strconv.Atoi(call.Query.Get("limit")); err == nil {
		if limit > 100 {
			return failure(http.StatusBadRequest, "InvalidParameter", "limit is too large")
		}
		size = min(size, limit)
	}
	start, _ := strconv.Atoi(call.Query.Get("page")) // none is the first
	items = append([]T{}, items[min(start, len(items)):]...)
	if len(items) <= size {
		return reply{body: items}
	}
	return reply{body: items[:size], nextPage: strconv.Itoa(start + size)}
}

// Key is a throw-away API key. It is small, since every request is signed.
var Key = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 1024) })

// Isolate points the SDK at the URL, with a dummy API key and no other credential or setting.
func Isolate(t testing.TB, url string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OCI_") || strings.HasPrefix(name, "OKE_") {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	key, err := Key()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	profile := "[DEFAULT]\nuser=ocid1.user.oc1..dummy\ntenancy=ocid1.tenancy.oc1..dummy\nfingerprint=00:00\nregion=us-phoenix-1\nkey_file="
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(block), 0o600),
		os.WriteFile(filepath.Join(dir, "config"), []byte(profile+filepath.Join(dir, "key.pem")+"\n"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	t.Setenv("OCI_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("OKE_HOST_OVERRIDE", url)
	t.Setenv("OCI_CORE_HOST_OVERRIDE", url)
}
