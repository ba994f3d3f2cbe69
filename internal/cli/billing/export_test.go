package billing

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

func readExport(t *testing.T, text string) ([]api.Record, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "export.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func sampleExport(t *testing.T, count int) ([]api.Record, string) {
	t.Helper()
	var records []api.Record
	for i := range count {
		records = append(records, api.Record{
			ID: fmt.Sprint(i), Day: "2026-01-31", Job: "a\u00a0b\u200bc", Held: time.Hour,
			Terms: api.Terms{Shares: 25, DeviceShares: 100},
		})
	}
	text, err := json.Marshal(NewExport(records))
	if err != nil {
		t.Fatal(err)
	}
	return records, string(text)
}

func TestAnExportReadsBackUnchanged(t *testing.T) {
	want, text := sampleExport(t, 1000) // several times the limit for one record
	got, err := readExport(t, "\ufeff"+text+"\r\n"+`{"records": null, "version": 1, "later": {}}`)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %d records, %v", len(got), err)
	}
}

func TestABadExportIsRefusedEarly(t *testing.T) {
	_, good := sampleExport(t, 1)
	cases := map[string]string{
		strings.Replace(good, ":25", `:"25"`, 1):                   "record 1: shares cannot be a JSON string",
		`{"records":[` + strings.Repeat("{},", largeExportBytes/3): "ends in the middle of",
		`{"version": 1}`: `no "records"`,
		strings.Replace(good, "3600000000000", "null", 1):                   "record 1 has no held_ns",
		strings.Replace(good, `"version":1`, `"records":[],"version":1`, 1): `"records" twice`,
		strings.Replace(good, "\u00a0", "\xa0", 1):                          "not UTF-8",
		good[:len(good)-2]: "ends in the middle",
		`{"version":1,"records":[` + strings.Repeat("{},", 1<<20):  "the day of record 1",
		`{"version":1,"records":[` + strings.Repeat(" ", 1<<20):    "longer than the limit of 64 KiB",
		`{"other":[` + strings.Repeat("{},", 1<<20):                "longer than the limit of 64 KiB",
		`{` + strings.Repeat(`"a":1,`, 1<<20):                      `unknown key "a"`,
		strings.Repeat(`{"version":1,"records":[]}`, maxExports+1): "10000 exports",
	}
	for _, key := range []string{"held_ns", "shares", "cost_per_hour", "busy_seconds", "job", "peak_memory_bytes"} {
		cases[strings.Replace(good, `"`+key+`"`, `"other"`, 1)] = "record 1 has no " + key
	}
	for text, want := range cases {
		if _, err := readExport(t, text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q, for %.100s", err, want, text)
		}
	}
}

func TestTheFirstBadRecordIsNamed(t *testing.T) {
	_, text := sampleExport(t, 20_000) // many batches, which are decoded at once
	for _, id := range []string{"7000", "7900", "19999"} {
		text = strings.Replace(text, `"id":"`+id+`"`, `"id":""`, 1)
	}
	if _, err := readExport(t, text+"]"); !strings.Contains(fmt.Sprint(err), "record 7001 has no id") {
		t.Errorf("got %v", err)
	}
}
