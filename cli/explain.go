package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const explainHelp = `Usage:
  cluster-autoscaler explain pod NAMESPACE/NAME   Each group's verdict, and the node that the pod waits for
  cluster-autoscaler explain node NAME            Why the node stays, when it goes, or what it lacks
  cluster-autoscaler explain group NAME|ID        The group's template, and where each part came from
  cluster-autoscaler explain gang NAMESPACE/NAME  Its minimum, the members with room, its held nodes and its deadline
  cluster-autoscaler explain provreq|cb NAMESPACE/NAME, cq NAME
                                                  What becomes of a request, a buffer or a quota
  cluster-autoscaler explain cost                 What the groups cost, and the dearest idle nodes with what keeps them
  cluster-autoscaler explain replacements         Moves and repairs, the moves that would pay, and broken nodes
  cluster-autoscaler explain decision ID          Its outcome, and the pods that it was for or moved
  cluster-autoscaler explain search TEXT          All that has the text in its name, and the decisions that mention it
  cluster-autoscaler explain status|troubles|groups|nodes|pods|gangs|reasons|decisions|provreqs|cb|cq
`

func addressFlag(flags *pflag.FlagSet) *string {
	return flags.String("status-address", defaultStatusAddress, "The running autoscaler's --status-address, or a port forwarded to it.")
}

// explain leaves the kinds and the layout to the server, so that a client of any release shows what that knows.
func explain(ctx context.Context, args []string, std streams) error {
	flags, format := pflag.NewFlagSet("explain", pflag.ContinueOnError), document.Table
	address := addressFlag(flags)
	flags.VarP(&format, "output", "o", "table, json or yaml.")
	namespace := flags.StringP("namespace", "n", "", "The namespace of a name that has none.")
	page := flags.Int("page", 1, "Which hundred of a list to show.")
	group := flags.String("group", "", "Lists only this group's nodes or decisions.")
	describe(flags, std.out, explainHelp)
	if err := flags.Parse(args); err != nil {
		return usageError{err}
	} else if flags.NArg() == 0 || flags.NArg() > 2 {
		return usageError{errors.New("want a kind and a name, as in: explain pod default/web-0")}
	}
	kind, name := flags.Arg(0), flags.Arg(1)
	if flags.NArg() == 1 {
		kind, name, _ = strings.Cut(kind, "/") // as kubectl's -o name prints it
	}
	if *namespace != "" && name != "" && !strings.Contains(name, "/") {
		name = *namespace + "/" + name
	}
	query := url.Values{"name": {name}, "format": {string(format)}, "page": {strconv.Itoa(*page)}}
	if *group != "" {
		query.Set("group", *group)
	}
	return fetch(ctx, *address, strings.ToLower(kind), query, std.out)
}

func snapshot(ctx context.Context, args []string, std streams) error {
	flags := pflag.NewFlagSet("snapshot", pflag.ContinueOnError)
	address := addressFlag(flags)
	describe(flags, std.out, "Usage: cluster-autoscaler snapshot > FILE\n")
	if err := flags.Parse(args); err != nil {
		return usageError{err}
	} else if flags.NArg() > 0 {
		return usageError{fmt.Errorf("unexpected argument %q; the snapshot goes to standard output", flags.Arg(0))}
	}
	return fetch(ctx, *address, "snapshot", nil, std.out)
}

func fetch(ctx context.Context, address, route string, query url.Values, out io.Writer) error {
	host := strings.TrimSuffix(strings.TrimPrefix(address, "http://"), "/")
	if strings.HasPrefix(host, ":") {
		host = "127.0.0.1" + host
	}
	target := url.URL{Scheme: "http", Host: host, Path: "/api/v1/" + route, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), http.NoBody)
	if err != nil {
		return usageError{fmt.Errorf("--status-address=%s: want host:port", address)}
	}
	const largestSnapshot = 8 << 30
	reply, err := (&http.Client{Timeout: answerTimeout, Transport: transport.Limited(largestSnapshot, http.DefaultTransport)}).Do(request)
	if err != nil {
		return fmt.Errorf("no autoscaler answers at %s; run this in its pod, or use kubectl port-forward: %w", host, errors.Unwrap(err))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10)) // whatever arrives is the message
		return errors.New(cmp.Or(document.Printable(strings.TrimSpace(string(text))), reply.Status))
	}
	if _, err := io.Copy(out, reply.Body); err != nil {
		return fmt.Errorf("the answer is incomplete: %w", err)
	}
	return nil
}
