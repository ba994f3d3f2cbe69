package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const explainHelp = `Show a tenant's history: its limits, why it got its device, its peak memory and compute
use, its CUDA out-of-memory (OOM) errors, throttling and limit violations, and why its
grant ended. If the tenant ran out of GPU memory, the output also says what to change.

ALLOC is at least the first four characters of the ID of a Nomad allocation, container
or grant. It can also be the name of a job, pod, container or executable.

Run it on the host where the tenant ran. A host remembers its last 1,000 ended grants,
and at most 10 for one task. Use is sampled once a second, so a shorter memory peak can
be missed.`

const usageHelp = `Report share-hours and cost for chargeback, and recommend a number of shares for each
task. Tenants are charged for what they reserved, whether or not they used it. Days are
in UTC.

With no arguments it reads this host's records. For a whole cluster, run it with
--export on each host, then pass those files as EXPORT on any machine. A record that is
in several files counts once.

Columns:
  SHARE-HOURS   the shares reserved, times the hours for which they were held
  DEVICE-HOURS  the same in whole devices, to compare devices with different numbers of shares
  BUSY HOURS    the device time that was actually used
  COST          the device-hours, times the model's costPerHour in the GPU catalogue
  RECOMMENDED   enough shares for the peak memory plus 20%, or for the busiest minute if that is more

See docs/tasks/chargeback.md.`

func explainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain ALLOC",
		Short: "Show a tenant's limits, peak use and out-of-memory errors, even after it ends",
		Long:  explainHelp,
		Example: `  # By Nomad allocation ID
  prorata explain 5f3a9c1e

  # By job name
  prorata explain training`,
		Args: oneArg("the ID of an allocation, container or grant, or the name of a job"),
		RunE: func(cmd *cobra.Command, args []string) error {
			histories, err := api.NewClient(api.Socket()).Stories(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, map[string]any{"grants": histories})
			}
			return report.Histories(os.Stdout, histories)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type usageFlags struct {
	since, until      string
	by                []string
	json, csv, export bool
}

func usageCommand() *cobra.Command {
	var f usageFlags
	cmd := &cobra.Command{
		Use:   "usage [EXPORT...]",
		Short: "Report share-hours and cost for chargeback, and recommend sizes",
		Long:  usageHelp,
		Example: `  prorata usage --since 2026-03-01 --until 2026-03-31 --by namespace --csv

  # For a cluster: export on each host, then merge the files
  prorata usage --export > gpu-01.json
  prorata usage gpu-01.json gpu-02.json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := exclusiveFlags(cmd, "json", "csv", "export"); err != nil {
				return err
			}
			return f.run(cmd.Context(), paths)
		},
	}
	flags := cmd.Flags()
	day := func(name, help string, value *string) {
		flags.Func(name, help, func(text string) error {
			if _, err := time.Parse(time.DateOnly, text); err != nil {
				return errors.New("expected a date as YYYY-MM-DD, such as 2026-01-31")
			}
			*value = text
			return nil
		})
	}
	day("since", "first `DAY` to include, such as 2026-01-01", &f.since)
	day("until", "last `DAY` to include", &f.until)
	flags.StringSliceVar(&f.by, "by", []string{"namespace", "job"},
		"group by `FIELDS`: namespace, job, task, host, model, day or meta.KEY")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVar(&f.csv, "csv", false, "print the totals as CSV")
	flags.BoolVar(&f.export, "export", false, "print the raw records as JSON, to merge with those of other hosts")
	return cmd
}

func (f usageFlags) run(ctx context.Context, paths []string) error {
	if err := billing.CheckFields(f.by); err != nil {
		return err
	}
	if f.until != "" && f.until < f.since {
		return fmt.Errorf("--until %s is before --since %s; swap the two dates", f.until, f.since)
	}
	records, err := f.records(ctx, paths)
	if err != nil {
		return err
	}
	if f.export {
		return report.JSON(os.Stdout, billing.NewExport(records))
	}
	summary := billing.Summarize(records, f.by)
	switch {
	case f.json:
		return report.JSON(os.Stdout, summary)
	case f.csv:
		var warnings report.Page
		for _, warning := range summary.Warnings {
			warnings.Row("warning: " + warning)
		}
		return errors.Join(report.UsageCSV(os.Stdout, summary), warnings.Write(os.Stderr))
	default:
		return report.Usage(os.Stdout, summary)
	}
}

func (f usageFlags) records(ctx context.Context, paths []string) (records []api.Record, err error) {
	if len(paths) == 0 {
		return api.NewClient(api.Socket()).Usage(ctx, f.since, f.until)
	}
	for _, path := range paths {
		read, err := billing.Read(path)
		if err != nil {
			return nil, err
		}
		records = append(records, read...)
	}
	records, err = billing.Merge(records)
	isOutOfRange := func(r api.Record) bool { return r.Day < f.since || f.until != "" && r.Day > f.until }
	return slices.DeleteFunc(records, isOutOfRange), err
}
