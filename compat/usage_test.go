//go:build compat

package compat

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

// usageFile is what the tests read of usage/current.json, of a day's file and of an export.
type usageFile struct {
	Records, Live, Ended []map[string]any
}

// loadSaveAndLoad leaves a hypervisor running on state that it has saved itself.
func (h host) loadSaveAndLoad(t *testing.T, b build) {
	h.start(t, b)
	h.stop(t)
	h.start(t, b)
}

// TestGoldenUsageSurvivesSave looks for every stored value in what the current build serves after a load and a save.
func TestGoldenUsageSurvivesSave(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := restoreGolden(t, released)
		files := map[string]usageFile{}
		for _, path := range glob(t, h.StateDir(), "usage/*.json") {
			files[filepath.Base(path)] = decode[usageFile](t, readFile(t, path))
		}
		h.loadSaveAndLoad(t, current)

		before, after := surface{}, surface{}
		served := decode[usageFile](t, h.prorata(t, current, "usage", "--export")).Records
		for _, record := range served {
			after.addJSONValues("record "+record["id"].(string), record)
		}
		for name, file := range files {
			for _, record := range file.Records {
				path := "record " + record["id"].(string)
				before.addJSONValues(path, record)
				if name == "current.json" { // live grants are charged for the rest of that day
					allowGrowth(before, after, path, "held_ns")
				}
			}
			for _, history := range slices.Concat(file.Live, file.Ended) {
				id := history["id"].(string)
				explained := decode[struct{ Grants []any }](t, h.prorata(t, current, "explain", "--json", id))
				before.addJSONValues("grant "+id, history, "charged") // it is not served
				after.addJSONValues("grant "+id, explained.Grants[0])
				if history["ended"] == nil {
					allowGrowth(before, after, "grant "+id+".devices[0]", liveCounters...)
				}
			}
		}
		assertKept(t, before, after)
	})
}

// liveCounters grow when a hypervisor reads a live grant's usage file.
var liveCounters = []string{"busy_seconds", "throttled_seconds", "peak_compute_percent", "peak_memory_bytes"}

// allowGrowth takes an object's counters out of a comparison, unless they have shrunk or are gone.
func allowGrowth(before, after surface, path string, counters ...string) {
	for _, counter := range counters {
		name := path + "." + counter
		was, wasErr := strconv.ParseFloat(before[name], 64)
		now, nowErr := strconv.ParseFloat(after[name], 64)
		if wasErr == nil && nowErr == nil && now >= was {
			delete(before, name)
		}
	}
}

// TestGoldenExport reads a release's export, writes it again, and sums it.
func TestGoldenExport(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		path := released.golden("export.json")
		sums := func(b build) surface {
			by := "namespace,job,task,host,model,day,meta.team"
			text := output(t, b.command("prorata", "usage", "--json", "--by", by, path))
			return jsonValues(t, "sums", text, "warnings", "reason") // these are messages, whose wording may change
		}
		before, after := sums(released), sums(current)
		maps.Copy(before, jsonValues(t, "export", readFile(t, path)))
		maps.Copy(after, jsonValues(t, "export", output(t, current.command("prorata", "usage", "--export", path))))
		assertKept(t, before, after)
	})
}
