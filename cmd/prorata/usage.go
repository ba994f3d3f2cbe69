package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

const usageHelp = `Report share-hours and cost for chargeback, and recommend a size for each
task. Tenants are charged for what they reserved, whether or not they used it. Days are
in UTC.

With no arguments it reads this host's records. With --cluster it reads those of all
hosts from the operator at $NOMAD_ADDR, for the namespaces that the ACL token in
$NOMAD_TOKEN can read. Without an operator, run it with --export on each host, then pass
those files as EXPORT on any machine. A record that is in several files counts once.

Columns:
  SHARE-HOURS   the shares reserved, times the hours for which they were held
  DEVICE-HOURS  the same in whole devices, to compare devices with different numbers of shares
  BUSY HOURS    the device time that was actually used
  COST          the device-hours, times the model's costPerHour in the GPU catalogue
  RECOMMENDED   enough for the peak memory plus 20%, or for the busiest minute if that is more,
                in the unit that the task asked in

A swappable tenant is charged for its guaranteed part: its memory limit divided by the swap
factor. A report that has such tenants has two more columns:
  SWAPPABLE SHARE-HOURS  what they reserved, at their full size
  CHARGED AS             the guaranteed part of that, which SHARE-HOURS and COST include

See docs/tasks/chargeback.md.`

type usageFlags struct {
	since, until      string
	month             string
	by                []string
	json, csv, export bool
	team              teamViewFlags
}

func usageCommand() *cobra.Command {
	var f usageFlags
	cmd := &cobra.Command{
		Use:   "usage [EXPORT...]",
		Short: "Report share-hours and cost for chargeback, and recommend sizes",
		Long:  usageHelp,
		Example: `  prorata usage --since 2026-03-01 --until 2026-03-31 --by namespace --csv

  # For a cluster, from any machine
  prorata usage --cluster --month 2026-03
  prorata usage --cluster --month last --by namespace --csv

  # Without an operator: export on each host, then merge the files
  prorata usage --export > gpu-01.json
  prorata usage gpu-01.json gpu-02.json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			err := cmp.Or(exclusiveFlags(cmd, "json", "csv", "export"),
				exclusiveFlags(cmd, "month", "since"), exclusiveFlags(cmd, "month", "until"))
			if err == nil && cmd.Flags().Changed("month") {
				paths, err = f.applyMonth(cmd, paths)
			}
			if err != nil {
				return err
			}
			if f.team.cluster && len(paths) > 0 {
				return usageErrorf(cmd, "unexpected argument %q: --cluster reads no export files", paths[0])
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
	flags.StringVar(&f.month, "month", "", "include only `MONTH`: YYYY-MM, this, last, or a name such as march")
	flags.Lookup("month").NoOptDefVal = billing.ThisMonth
	flags.StringSliceVar(&f.by, "by", []string{"namespace", "job"},
		"group by `FIELDS`: namespace, job, task, host, model, day or meta.KEY")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVar(&f.csv, "csv", false, "print the totals as CSV")
	flags.BoolVar(&f.export, "export", false, "print the raw records as JSON, to merge with those of other hosts")
	f.team.register(cmd, "default all that the token can read")
	return cmd
}

// applyMonth sets the first and last day, and returns the arguments that are files. The flag's value is optional, so
// unless it follows an equals sign it arrives as an argument.
func (f *usageFlags) applyMonth(cmd *cobra.Command, args []string) (paths []string, err error) {
	isMonth := func(arg string) bool {
		_, _, invalid := billing.ParseMonth(arg, time.Now())
		_, missing := os.Stat(arg)
		return invalid == nil || missing != nil && filepath.Ext(arg) == ""
	}
	if at := slices.IndexFunc(args, isMonth); at >= 0 && f.month == billing.ThisMonth {
		f.month = args[at]
		args = slices.Delete(args, at, at+1)
	}
	f.since, f.until, err = billing.ParseMonth(f.month, time.Now())
	if err != nil {
		return nil, usageErrorf(cmd, "invalid value %.60q for --month: %w", f.month, err)
	}
	return args, nil
}

func (f usageFlags) run(ctx context.Context, paths []string) error {
	if err := billing.CheckFields(f.by); err != nil {
		return err
	}
	if f.until != "" && f.until < f.since {
		return fmt.Errorf("--until %s is before --since %s; swap the two dates", f.until, f.since)
	}
	if f.team.cluster {
		return f.team.with(ctx, func(view teamview.View) error {
			records, warnings, err := f.clusterRecords(ctx, view)
			if err != nil {
				return err
			}
			return f.print(records, warnings)
		})
	}
	records, err := f.records(ctx, paths)
	if err != nil {
		return err
	}
	return f.print(records, nil)
}

// print writes the report. The warnings are about missing records, and go to standard error if it has no place
// for them.
func (f usageFlags) print(records []api.Record, warnings []string) error {
	if f.export {
		return errors.Join(report.JSON(os.Stdout, billing.NewExport(records)), printWarnings(warnings))
	}
	summary := billing.Summarize(records, f.by)
	summary.Warnings = append(warnings, summary.Warnings...)
	switch {
	case f.json:
		return report.JSON(os.Stdout, summary)
	case f.csv:
		return errors.Join(report.UsageCSV(os.Stdout, summary), printWarnings(summary.Warnings))
	case len(summary.Rows) == 0:
		return errors.Join(report.Usage(os.Stdout, summary), printWarnings(warnings))
	default:
		return report.Usage(os.Stdout, summary)
	}
}

func printWarnings(warnings []string) error {
	var page report.Page
	for _, warning := range warnings {
		page.Row("warning: " + warning)
	}
	return page.Write(os.Stderr)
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
