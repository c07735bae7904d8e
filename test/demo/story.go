package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const (
	pool        = "gpu"
	cheapPool   = "spot"
	gangPool    = "training"
	app         = "serve"
	gang        = "train"
	gpusPerNode = 8
	driverLag   = 8 * time.Second
	stepLimit   = 45 * time.Second
)

// The timers are cut from minutes to seconds.
var flags = rig.QuickScaleDown("--enable-node-replacement", "--node-replacement-min-age=0s")

func gpuPool(name string, nodes, most int) rig.Pool {
	return rig.Pool{Name: name, Machine: rig.H100, Max: most, Nodes: nodes, Devices: gpusPerNode, Boot: 2 * time.Second, DriverLag: driverLag}
}

type demo struct {
	t          rig.T
	cluster    *rig.Cluster
	autoscaler *rig.Autoscaler
	timeline   *timeline
	needed     []order // every order that the story so far calls for
}

func setUp(t rig.T) *demo {
	fmt.Println("Starting etcd, kube-apiserver, kube-scheduler, kube-controller-manager and a simulated CoreWeave cloud...")
	c := rig.Start(t)
	c.AddPool(rig.Pool{Name: "system", Min: 1, Max: 1, Nodes: 1})
	c.AddPool(gpuPool(pool, 1, 20))
	c.Deploy(rig.App{Name: app, Replicas: 1, Devices: gpusPerNode})
	c.WaitRunning(app, 1)
	fmt.Printf("Pool %q has one node with %d GPUs, all claimed by one pod through DRA.\n", pool, gpusPerNode)
	fmt.Printf("A new node is Ready %v before its GPUs appear. The autoscaler looks every second.\n", driverLag)
	d := &demo{t: t, cluster: c, autoscaler: c.Autoscale(flags...)}
	fmt.Println("Its status page is at", d.autoscaler.StatusURL)
	d.timeline = newTimeline(t, c)
	d.timeline.watch(app, pool)
	return d
}

func (d *demo) growOnce() {
	fmt.Printf("\n1. Two more pods ask for %d GPUs each.\n", gpusPerNode)
	d.grow(order{pool: pool, from: 1, to: 3})
}

func (d *demo) shrinkToZero() {
	fmt.Println("\n2. The work ends.")
	d.cluster.Scale(app, 0)
	d.await("the idle nodes are removed", func(s state) bool { return s.nodes == 0 })
}

func (d *demo) growFromMemory() {
	fmt.Println("\n3. The autoscaler restarts with no GPU node to look at, and two pods arrive.")
	d.autoscaler.Stop(stepLimit)
	if !strings.Contains(d.cluster.StoredTemplates(rig.StatusConfigMap), rig.Driver) {
		d.t.Fatalf("ConfigMap %s has no template with the pool's GPUs", rig.StatusConfigMap)
	}
	d.timeline.printf("autoscaler stopped; the pool's template is in ConfigMap %s", rig.StatusConfigMap)
	d.autoscaler = d.cluster.Autoscale(flags...)
	d.timeline.printf("autoscaler started; its status page is now at %s", d.autoscaler.StatusURL)
	d.grow(order{pool: pool, from: 0, to: 2})
}

func (d *demo) moveToCheaperPool() {
	fmt.Printf("\n4. Pool %q appears, with the same GPUs at 20 an hour instead of 50.\n", cheapPool)
	d.cluster.AddPool(gpuPool(cheapPool, 0, 20))
	d.timeline.watch(app, pool, cheapPool)
	d.cluster.SetPrices(map[string]float64{pool: 50, cheapPool: 20})
	for moved := range 2 {
		d.needed = append(d.needed, order{pool: cheapPool, from: moved, to: moved + 1})
	}
	for _, left := range []int{1, 0} {
		d.await("a pod has moved, and its old node has gone", func(s state) bool {
			if s.running == 0 || s.running < 2 && s.waiting > 0 {
				d.t.Fatalf("a pod was evicted before its new node had GPUs, or both at once")
			}
			return s.running == 2 && len(d.cluster.Nodes(pool)) == left
		})
	}
	d.await("only the cheaper nodes are left", func(s state) bool { return s.nodes == 2 })
	d.wantAllOrders()
	d.timeline.printf("both pods have moved, one at a time: 40 an hour instead of 100")
}

func (d *demo) buyForGang() {
	const size, tooFew = 6, 4
	fmt.Printf("\n5. A gang of %d pods needs a node each, and its pool %q may have only %d.\n", size, gangPool, tooFew)
	d.cluster.AddPool(gpuPool(gangPool, 0, tooFew))
	d.timeline.watch(gang, gangPool)
	d.cluster.Deploy(rig.App{Name: gang, Replicas: size, Devices: gpusPerNode, Pool: gangPool, Edit: func(p *corev1.PodTemplateSpec) {
		p.Labels["kueue.x-k8s.io/pod-group-name"] = gang
		p.Annotations = map[string]string{"kueue.x-k8s.io/pod-group-total-count": fmt.Sprint(size)}
	}})
	refusal := fmt.Sprintf("needs %d nodes of %s, which may add %d", size, gangPool, tooFew)
	d.await("the gang is refused", func(s state) bool {
		return s.pending == size && strings.Contains(d.autoscaler.Ask("explain", "gangs"), refusal)
	})
	loops := d.autoscaler.Loops()
	d.await("more loops pass without an order", func(state) bool { return d.autoscaler.Loops() >= loops+3 })
	d.timeline.printf("nothing ordered; \"explain gangs\" says that it %s", refusal)

	d.timeline.printf("the pool's maximum is raised to %d", size)
	d.needed = append(d.needed, order{pool: gangPool, from: 0, to: size})
	d.cluster.SetMax(gangPool, size)
	d.await("the whole gang runs", func(s state) bool { return s.running == size })
	d.wantAllOrders()
}

func (d *demo) sumUp() {
	if d.t.Failed() {
		return
	}
	fmt.Println("\nNo node was ordered twice. The pools' targets were:")
	for _, name := range []string{pool, cheapPool, gangPool} {
		fmt.Printf("  %-8s  %v\n", name, d.cluster.History(name))
	}
}

// grow asks for as many pods as the order has nodes, since each pod fills a node.
func (d *demo) grow(want order) {
	d.needed = append(d.needed, want)
	d.cluster.Scale(app, want.to)
	d.await("new nodes are Ready and wait for their GPUs", func(s state) bool { return s.waiting > 0 })
	d.await("all pods run", func(s state) bool { return s.running == want.to })
	d.wantAllOrders()
}

func (d *demo) wantAllOrders() {
	if got := d.timeline.orders; !slices.Equal(got, d.needed) {
		d.t.Fatalf("the orders were %v, want %v", got, d.needed)
	}
}

// await follows the timeline until it shows a state that is done. An order that the story has no need of ends the demo.
func (d *demo) await(what string, done func(state) bool) {
	d.cluster.Eventually(stepLimit, what, func() bool {
		shown := d.follow()
		got := d.timeline.orders
		if len(got) > len(d.needed) || !slices.Equal(got, d.needed[:len(got)]) {
			d.t.Fatalf("the orders were %v, want %v", got, d.needed)
		}
		return done(shown)
	})
}

func (d *demo) follow() state {
	if d.autoscaler.Exited() {
		d.t.Fatalf("the autoscaler exited")
	}
	return d.timeline.update()
}

func (d *demo) stayUp() {
	d.timeline.watch(app, pool, cheapPool, gangPool)
	fmt.Printf(`
The cluster stays up until Ctrl-C, and the timeline goes on. In another terminal, try:

  export KUBECONFIG=%q
  kubectl get nodes,pods,resourceslices
  kubectl scale replicaset %s --replicas=5
  kubectl get events --field-selector reason=TriggeredScaleUp
  kubectl -n %s get configmap %s -o jsonpath='{.data.status}'
  curl -s %s/metrics | grep ^cluster_autoscaler_nodes_count
  tail -f %q
  ./cluster-autoscaler explain group %s --status-address=%s

`, d.cluster.AdminKubeconfig, app, rig.SystemNamespace, rig.StatusConfigMap, d.autoscaler.URL, d.autoscaler.LogPath(),
		pool, d.autoscaler.StatusURL)
	rig.Poll(d.t.Context(), math.MaxInt64, func() bool {
		d.follow()
		return false
	})
}
