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

func explainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain ALLOC",
		Short: "Tell what a tenant was given, why there, and what it used",
		Long: "Tell what a tenant was given, why there, and what it used, also after it has ended.\n\n" +
			"Give the start of the ID of an allocation, container or grant, or the name of a job, pod,\n" +
			"container or program.",
		Args: cobra.ExactArgs(1),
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
		Short: "Sum share-hours and cost, and recommend share counts",
		Long: "Sum share-hours and cost, and recommend a share count for each task.\n\n" +
			"It reads this host's records, or else the files that --export has written on any hosts.\n" +
			"A record that is in several files counts once.",
		RunE: func(cmd *cobra.Command, paths []string) error { return f.run(cmd.Context(), paths) },
	}
	flags := cmd.Flags()
	day := func(name, help string, value *string) {
		flags.Func(name, help, func(text string) error {
			if _, err := time.Parse(time.DateOnly, text); err != nil {
				return errors.New("write a day as 2026-01-31")
			}
			*value = text
			return nil
		})
	}
	day("since", "start with `DAY`, such as 2026-01-01, in UTC", &f.since)
	day("until", "end with `DAY`, which is included", &f.until)
	flags.StringSliceVar(&f.by, "by", []string{"namespace", "job"},
		"group by `FIELDS`: namespace, job, task, host, model, day or meta.KEY")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVar(&f.csv, "csv", false, "print the sums as CSV")
	flags.BoolVar(&f.export, "export", false, "print the records themselves, to be merged with other hosts'")
	cmd.MarkFlagsMutuallyExclusive("json", "csv", "export")
	return cmd
}

func (f usageFlags) run(ctx context.Context, paths []string) error {
	if err := billing.CheckFields(f.by); err != nil {
		return err
	}
	if f.until != "" && f.until < f.since {
		return fmt.Errorf("--until %s is before --since %s", f.until, f.since)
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
