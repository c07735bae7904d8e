package externalgrpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// rotatingTLS reads the certificate files at each handshake.
type rotatingTLS struct {
	credentials.TransportCredentials
	settings settings
	logger   klog.Logger
	lastGood atomic.Pointer[tls.Config]
}

func newCredentials(logger klog.Logger, s settings) (credentials.TransportCredentials, error) {
	if s.cert == "" {
		return insecure.NewCredentials(), nil
	}
	r := &rotatingTLS{TransportCredentials: credentials.NewTLS(nil), settings: s, logger: logger}
	return r, r.reload()
}

func (r *rotatingTLS) reload() error {
	s := r.settings
	pair, err := tls.LoadX509KeyPair(s.cert, s.key)
	if err != nil {
		return fmt.Errorf("fields cert (%s) and key (%s): %w", s.cert, s.key, err)
	}
	roots, err := cert.NewPool(s.cacert)
	if err != nil {
		return fmt.Errorf("field cacert: %w", err)
	}
	r.lastGood.Store(&tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots})
	return nil
}

func (r *rotatingTLS) ClientHandshake(ctx context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if err := r.reload(); err != nil {
		r.logger.Error(err, "Connecting to the provider with the last good certificates")
	}
	return credentials.NewTLS(r.lastGood.Load()).ClientHandshake(ctx, r.settings.host, conn)
}

// Clone must not fall through to the embedded credentials, which have no certificates.
func (r *rotatingTLS) Clone() credentials.TransportCredentials { return r }
