package externalgrpc

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/test/bufconn"

	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
)

// identity is a self-signed certificate for 127.0.0.1 that serves as authority, server and client at once.
type identity struct {
	files  settings
	server grpc.ServerOption
}

func newIdentity(w *world) identity {
	public, private, err := ed25519.GenerateKey(nil)
	w.Must(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	w.Must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	w.Must(err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return identity{
		files: settings{
			cert: w.writeFile("cert", string(certPEM)), key: w.writeFile("key", string(keyPEM)),
			cacert: w.writeFile("ca", string(certPEM)),
		},
		server: grpc.Creds(credentials.NewTLS(&tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certDER}, PrivateKey: private}},
			ClientCAs:    roots, ClientAuth: tls.RequireAndVerifyClientCert,
		})),
	}
}

func (id identity) configuration(address string) string {
	return fmt.Sprintf("address: %s\ncert: %s\nkey: %s\ncacert: %s", address, id.files.cert, id.files.key, id.files.cacert)
}

func TestRealSockets(t *testing.T) {
	w := newWorld(t)
	listen := func(network, address string, options ...grpc.ServerOption) string {
		listener, err := net.Listen(network, address)
		w.Must(err)
		w.serve(listener, options...)
		return listener.Addr().String()
	}
	// The test's own folder may be too long a path for a socket.
	dir, err := os.MkdirTemp("", "grpc")
	w.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	id := newIdentity(w)
	plain, secure, socket := listen("tcp", "127.0.0.1:0"), listen("tcp", "127.0.0.1:0", id.server), listen("unix", filepath.Join(dir, "s"))

	for configuration, wantError := range map[string]string{
		"address: " + plain:                  "",
		"address: unix://" + socket:          "",
		"address: unix:" + socket:            "",
		id.configuration(secure):             "",
		"address: " + secure:                 "Unavailable",
		newIdentity(w).configuration(secure): "unknown authority",
		id.configuration(strings.Replace(secure, "127.0.0.1", "localhost", 1)): "localhost",
	} {
		p, err := w.build(configuration)
		w.Must(err)
		if err := p.Refresh(w.Ctx); wantError == "" {
			w.Must(err)
		} else {
			w.WantError(err, wantError)
		}
	}
}

func TestCertificatesAreReadAtEachHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		var listener atomic.Pointer[bufconn.Listener]
		stop := func() {}
		restartServer := func(id identity) {
			stop()
			listener.Store(bufconn.Listen(1 << 16))
			stop = w.serve(listener.Load(), id.server)
			synctest.Wait()
		}
		first, second := newIdentity(w), newIdentity(w)
		restartServer(first)
		p, err := w.build(first.configuration("127.0.0.1:1"),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.Load().DialContext(ctx) }))
		w.Must(err)
		w.Must(p.Refresh(w.Ctx))

		// Half-way through a rotation, the certificate does not match the key.
		w.Must(os.Rename(second.files.cert, first.files.cert))
		restartServer(first)
		w.Must(p.Refresh(w.Ctx))
		w.WantLogged(1, "last good certificates")

		w.Must(os.Rename(second.files.key, first.files.key))
		w.Must(os.Rename(second.files.cacert, first.files.cacert))
		restartServer(second)
		w.Must(p.Refresh(w.Ctx))
	})
}

// deadConn swallows what is written to it once it is dead, as a connection does whose other end has vanished.
type deadConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c deadConn) Write(data []byte) (int, error) {
	if c.dead.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestLargeRepliesAndDeadConnections(t *testing.T) {
	simulate(t, "a reply may pass 4 MiB", func(w *world) {
		w.pools["a"].target = 1
		w.on("NodeGroupNodes", reply(&pb.NodeGroupNodesResponse{Instances: []*pb.Instance{{Id: strings.Repeat("x", 5<<20)}}}))
		w.refresh()
		w.Equal("instances", len(w.instances()), 1)
	})
	simulate(t, "a dead connection is replaced", func(w *world) {
		var dead atomic.Bool
		dial := w.dial
		w.dial = func(ctx context.Context) (net.Conn, error) {
			conn, err := dial(ctx)
			if dead.Load() {
				return conn, err
			}
			return deadConn{conn, &dead}, err
		}
		w.refresh()
		dead.Store(true)
		for range timeoutsBeforeRedial {
			w.WantError(w.provider.Refresh(w.Ctx), "DeadlineExceeded")
		}
		w.refresh()
		time.Sleep(2 * defaultTimeout)
	})
}

func TestServerThatIsDown(t *testing.T) {
	simulate(t, "fails calls at once, and is soon found again", func(w *world) {
		var up atomic.Bool
		dial := w.dial
		w.dial = func(ctx context.Context) (net.Conn, error) {
			if !up.Load() {
				return nil, errors.New("connection refused")
			}
			return dial(ctx)
		}
		start := time.Now()
		err := w.provider.Refresh(w.Ctx)
		w.WantError(err, "connection refused")
		w.Equal("virtual time", time.Since(start), time.Duration(0))
		w.Equal("surely not sent", errors.Is(err, errNotSent), true)

		time.Sleep(20 * time.Minute)
		up.Store(true)
		time.Sleep(7 * time.Second)
		w.refresh()
	})
}
