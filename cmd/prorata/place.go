package main

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/scheduler"
)

const placeHelp = `Show which device a request would get on this host, and why. It takes the flags of
"prorata run", and reserves nothing. It exits with 1 if the request does not fit.

The first table shows the devices that each filter rules out. The phase filter rules out
unhealthy, cordoned and unshared devices, and resources those with too little free. The
second table shows the candidates, best first. COST is the placement strategy's score,
not a price: the lowest wins.

With --what-if, it shows where the top-of-rack (ToR) switch rules would place a gang in
the cluster that a JSON file describes. That needs no hypervisor, and exits with 0 even
if the gang does not fit. See docs/reference/placement.md and docs/reference/gangs.md.`

func placeCommand() *cobra.Command {
	var request api.Request
	var asJSON bool
	var question string
	cmd := &cobra.Command{
		Use:                   "place (--shares N | --memory SIZE [--compute PERCENT] | --what-if FILE) [flags]",
		Short:                 "Show which device a request would get on this host, and why",
		Long:                  placeHelp,
		Example:               "  prorata place --shares 25\n  prorata place --memory 40GiB --devices 2 --model A100",
		Args:                  noArgs,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if question != "" && request.Shares == 0 && request.MemoryBytes == 0 {
				return whatIf(question, asJSON)
			}
			if question != "" {
				return errors.New("--what-if cannot be used with --shares or --memory: the file describes the request")
			}
			if err := checkSize(cmd, "prorata place --shares 25"); err != nil {
				return err
			}
			explanation, err := api.NewClient(api.Socket()).Place(cmd.Context(), request)
			if err == nil && asJSON {
				err = report.JSON(os.Stdout, explanation)
			} else if err == nil {
				for i, d := range explanation.Devices {
					if request.Swappable {
						explanation.Devices[i] = d.SwapDevice()
					}
				}
				err = report.Explanation(os.Stdout, explanation)
			}
			if err == nil && explanation.Placement == nil {
				err = errors.New(explanation.Refusal)
			}
			return err
		},
	}
	requestFlags(cmd, &request)
	cmd.Flags().StringVar(&question, "what-if", "",
		"place the gang that the JSON `FILE` describes, by the ToR switch rules")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func selectorFlags(cmd *cobra.Command, selector *api.Selector) {
	flags := cmd.Flags()
	flags.StringVar(&selector.Vendor, "vendor", "", "use only devices from the vendor `NAME`, such as nvidia")
	flags.StringVar(&selector.Model, "model", "", "use only the device models in `LIST`, such as A100,H100")
	flags.StringSliceVar(&selector.Use, "use", nil, "use only the devices in `LIST`, by index or UUID")
	flags.StringSliceVar(&selector.NoUse, "no-use", nil, "do not use the devices in `LIST`, by index or UUID")
}

// strategyFlag leaves the strategy nil for the default.
func strategyFlag(cmd *cobra.Command, strategy *scheduler.Strategy) {
	const names = "fragmentation-aware, compact-first or low-load-first"
	const usage = "placement `STRATEGY`: " + names + " (default fragmentation-aware)"
	cmd.Flags().Func("strategy", usage, func(name string) error {
		known := map[string]scheduler.Strategy{
			"fragmentationaware": nil,
			"compactfirst":       scheduler.CompactFirst{},
			"lowloadfirst":       scheduler.LowLoadFirst{},
		}
		var ok bool
		*strategy, ok = known[strings.ReplaceAll(strings.ToLower(name), "-", "")]
		if !ok {
			return errors.New("expected " + names)
		}
		return nil
	})
}
