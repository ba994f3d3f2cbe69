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

func placeCommand() *cobra.Command {
	var request api.Request
	var asJSON bool
	var question string
	cmd := &cobra.Command{
		Use:   "place (--shares N | --memory SIZE [--compute PERCENT] | --what-if FILE) [flags]",
		Short: "Show where a request would go on this host, and why",
		Long: "Show where a request would go on this host, and why: what each filter removes, and what each\n" +
			"device that is left would cost. It takes nothing, and fails if the request would be refused.\n\n" +
			"With --what-if it needs no host: it says where the ToR rules would put a gang.",
		Example:               "  prorata place --shares 25\n  prorata place --memory 40GiB --devices 2 --model A100",
		Args:                  cobra.NoArgs,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if question != "" && request.Shares == 0 && request.MemoryBytes == 0 {
				return whatIf(question, asJSON)
			}
			if question != "" {
				return errors.New("--what-if takes all of its question from the file; leave out --shares and --memory")
			}
			if (request.Shares == 0) == (request.MemoryBytes == 0) {
				return errors.New("give either --shares or --memory, as in: prorata place --shares 25")
			}
			explanation, err := api.NewClient(api.Socket()).Place(cmd.Context(), request)
			if err == nil && asJSON {
				err = report.JSON(os.Stdout, explanation)
			} else if err == nil {
				err = report.Explanation(os.Stdout, explanation)
			}
			if err == nil && explanation.Placement == nil {
				err = errors.New(explanation.Refusal)
			}
			return err
		},
	}
	requestFlags(cmd, &request)
	cmd.Flags().StringVar(&question, "what-if", "", "answer the question about ToRs in `FILE`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func selectorFlags(cmd *cobra.Command, selector *api.Selector) {
	flags := cmd.Flags()
	flags.StringVar(&selector.Vendor, "vendor", "", "take only devices of the vendor `NAME`, such as nvidia")
	flags.StringVar(&selector.Model, "model", "", "take only devices of the models in `LIST`, such as A100,H100")
	flags.StringSliceVar(&selector.Use, "use", nil, "take only the devices in `LIST`, by index or UUID")
	flags.StringSliceVar(&selector.NoUse, "no-use", nil, "take none of the devices in `LIST`")
}

// strategyFlag leaves the strategy nil for the default.
func strategyFlag(cmd *cobra.Command, strategy *scheduler.Strategy) {
	const names = "fragmentation-aware, compact-first or low-load-first"
	cmd.Flags().Func("strategy", "choose devices by `NAME`: "+names+" (default the first)", func(name string) error {
		known := map[string]scheduler.Strategy{
			"fragmentationaware": nil,
			"compactfirst":       scheduler.CompactFirst{},
			"lowloadfirst":       scheduler.LowLoadFirst{},
		}
		var ok bool
		*strategy, ok = known[strings.ReplaceAll(strings.ToLower(name), "-", "")]
		if !ok {
			return errors.New("it must be " + names)
		}
		return nil
	})
}
