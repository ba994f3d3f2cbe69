package operator_test

import (
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler"
)

// Every option can be made from public packages. New makes no request, so the view is empty until Serve or Run.
func ExampleNew() {
	connection, err := operator.NomadAccess{Address: "http://nomad.invalid:4646"}.Connect()
	if err != nil {
		panic(err)
	}
	selector, err := planner.ParseSelector("gpu=true,node.class!=spot")
	if err != nil {
		panic(err)
	}
	o, err := operator.New(operator.Options{
		Nomad:          connection,
		Selects:        selector,
		Scorer:         scheduler.NewFragmentationAware(),
		Network:        operator.NetworkSource{MetaKey: "prorata_tor", Version: "2.0", SharedToRs: 2},
		Aging:          time.Minute,
		Patience:       10 * time.Minute,
		Namespace:      "default",
		Elect:          true,
		MaxConnections: operator.DefaultMaxConnections,
		Reload:         make(chan os.Signal), // leaves SIGHUP to the caller
		Log:            hclog.NewNullLogger(),
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(o.Ready())
	// Output: the operator has not loaded the cluster state from Nomad yet
}
