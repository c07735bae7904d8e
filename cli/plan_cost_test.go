package cli

import (
	"os"
	"strings"
	"testing"
)

func TestPlanGivesTheHourlyCostBeforeAndAfter(t *testing.T) {
	const line = "plan " + exampleCluster + "-f ../examples/training.yaml -f -"
	prices := func(data string) string {
		return "{apiVersion: v1, kind: ConfigMap, data: {" + data + "}, " +
			"metadata: {namespace: kube-system, name: cluster-autoscaler-template-overrides}}"
	}
	both := prices(`h100: "hourlyPrice: 49.24", cpu: "hourlyPrice: 3.5"`)
	wantOutput(t, line, both, 0, "Hourly cost 59.74 now, 253.20 then (+193.46) Nodes that are held")
	wantOutput(t, line+" --expander=price -o json", both, 0, `"hourlyCost": { "before": 59.74, "after": 253.2 }`, `"hourlyPrice": 49.24`)
	wantOutput(t, line, prices(`cpu: "hourlyPrice: 3.5"`), 0, "10.50 now, 7.00 then (-3.50) Without a price: h100;")
	wantOutput(t, line, prices(`cpu: "hourlyPrice: 3,5"`), 0, `"3,5" is not a price`)

	saved, err := os.ReadFile("../core/testdata/snapshot.v1.json")
	if err != nil {
		t.Fatal(err)
	}
	priced := strings.ReplaceAll(string(saved), `"passingTaints":`, `"hourlyPrice":2,"passingTaints":`)
	wantOutput(t, "plan --scale-down-enabled=false -f -", priced, 0, "4.00 now, 8.00 then (+4.00)")
}
