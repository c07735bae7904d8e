# For pipelines that need a Dockerfile. "make image" needs no Docker, and its result is reproducible.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=unknown
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
      -ldflags "-s -w -X k8s.io/autoscaler/cluster-autoscaler/internal/version.stamped=$VERSION" -o /out/cluster-autoscaler . \
    && cp LICENSE /out/ \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
    && install -d -m 1777 /out/tmp

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
WORKDIR /
CMD ["/cluster-autoscaler"]
