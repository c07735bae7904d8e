package devices

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

var identityValue = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|([0-9a-f]{2}:){5}[0-9a-f]{2}`)

// looksUnique guesses, from one node alone, that an attribute identifies a single piece of hardware.
func looksUnique(name resourcev1.QualifiedName, value resourcev1.DeviceAttribute) bool {
	if value.StringValue == nil {
		return false
	}
	base, text := baseName(name), *value.StringValue
	contains := func(part string) bool { return strings.Contains(base, part) }
	begins := func(prefix string) bool { return strings.HasPrefix(base, prefix) }
	return slices.ContainsFunc([]string{"uuid", "guid", "serial"}, contains) || slices.Contains([]string{"mac", "hw", "ip"}, base) ||
		slices.ContainsFunc([]string{"macaddr", "hwaddr", "ipaddr", "ipv4", "ipv6"}, begins) ||
		strings.Count(text, "-")+strings.Count(text, ":") >= 4 && identityValue.MatchString(text)
}

// Identity sorts a driver's string attributes into those that differ from node to node and those that do not.
type Identity struct {
	// Unique attributes get a fresh value on each simulated node.
	Unique sets.Set[resourcev1.QualifiedName]
	// Shared attributes look unique, but were seen equal on two nodes.
	Shared sets.Set[resourcev1.QualifiedName]
}

// IdentityOf classifies the attributes of a driver on the named node, given the same driver on other nodes and the
// earlier result. With other nodes to compare, an attribute that differs on every device is unique too.
func IdentityOf(driver Driver, node string, others []Driver, earlier Identity) Identity {
	values := stringValues(driver)
	unique, shared := earlier.Unique.Clone(), earlier.Shared.Clone()
	for _, device := range driver.All {
		for name, value := range device.Attributes {
			if looksUnique(name, value) || value.StringValue != nil && isNamedAfter(*value.StringValue, node) {
				unique.Insert(name)
			}
		}
	}
	for name, own := range values {
		if len(others) > 0 && driver.Count > 1 && own.Len() == driver.Count && !slices.Contains(kindAttributes, baseName(name)) {
			unique.Insert(name)
		}
	}
	for _, other := range others {
		for _, device := range other.All {
			for name := range unique {
				if value := device.Attributes[name].StringValue; value != nil && values[name].Has(*value) {
					shared.Insert(name)
				}
			}
		}
	}
	return Identity{Unique: unique.Difference(shared), Shared: shared}
}

func isNamedAfter(value, node string) bool {
	return node != "" && (value == node || strings.HasPrefix(value, node+"-") || strings.HasPrefix(value, node+"/"))
}

func stringValues(driver Driver) map[resourcev1.QualifiedName]sets.Set[string] {
	values := map[resourcev1.QualifiedName]sets.Set[string]{}
	for _, device := range driver.All {
		for name, value := range device.Attributes {
			if value.StringValue == nil {
				continue
			}
			if values[name] == nil {
				values[name] = sets.New[string]()
			}
			values[name].Insert(*value.StringValue)
		}
	}
	return values
}

// UniqueValues returns the values that the driver's unique attributes have.
func (id Identity) UniqueValues(driver Driver) sets.Set[string] {
	result := sets.New[string]()
	for name, values := range stringValues(driver) {
		if id.Unique.Has(name) {
			result = result.Union(values)
		}
	}
	return result
}

// Anonymous returns the driver without what ties it to its node: pool names and health taints.
func (d Driver) Anonymous() Driver {
	d.Faulty = 0
	return d.rewrite(func(int) string { return "" }, func(device *resourcev1.Device) { device.Taints = nil })
}

// Fresh returns the inventory as another node would publish it: in pools of its own, and with the unique values
// changed. Equal values stay equal, so a partition still names its parent.
func (inv Inventory) Fresh(node string, unique sets.Set[string]) Inventory {
	poolName := func(pool int) string { return fmt.Sprintf("%s/simulated-%d", node, pool) }
	result := make(Inventory, len(inv))
	// Devices that share their attributes go on sharing them.
	renewed := map[uintptr]map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}
	for i, driver := range inv {
		result[i] = driver.rewrite(poolName, func(device *resourcev1.Device) {
			address := reflect.ValueOf(device.Attributes).Pointer()
			if renewed[address] == nil {
				renewed[address] = maps.Clone(device.Attributes)
				for name, value := range device.Attributes {
					if value.StringValue != nil && unique.Has(*value.StringValue) {
						renewed[address][name] = resourcev1.DeviceAttribute{StringValue: new(*value.StringValue + "-" + node)}
					}
				}
			}
			device.Attributes = renewed[address]
		})
	}
	return result
}

func (d Driver) rewrite(poolName func(int) string, edit func(*resourcev1.Device)) Driver {
	d.Pools = slices.Clone(d.Pools)
	for p := range d.Pools {
		pool := &d.Pools[p]
		pool.Name = poolName(p)
		pool.Devices = slices.Clone(pool.Devices)
		for i := range pool.Devices {
			edit(&pool.Devices[i])
		}
	}
	return d
}
