package meter

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	formatVersion = 1
	currentName   = "current.json"
	// The meter is saved after savePeriod, or after urgentPeriod if a grant has begun or ended.
	savePeriod   = time.Minute
	urgentPeriod = 5 * time.Second
	// fileAfter is how long after its end a day moves to a file of its own.
	fileAfter = time.Hour
)

// Options configures a meter.
type Options struct {
	Dir, Host string
	Retention time.Duration
}

type dayFile struct {
	Version int          `json:"version"`
	Records []api.Record `json:"records"`
}

// currentFile has all that still changes. Its records of a day come before that day's own file.
type currentFile struct {
	dayFile
	Series string      `json:"series"`
	Saved  time.Time   `json:"saved"`
	Live   []life      `json:"live"`
	Ended  []api.Story `json:"ended"`
}

// Open reads what a folder has. Damage to it stops no host: see [Meter.Trouble].
func Open(now time.Time, options Options) (*Meter, error) {
	if err := fsutil.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the folder for usage records: %w", err)
	}
	m := &Meter{options: options, series: rand.Text(), saved: now.UTC(), urgent: true, live: map[string]*life{}, days: map[string]day{}}
	var current currentFile
	if m.read(filepath.Join(options.Dir, currentName), &current) {
		m.series, m.saved, m.ended = current.Series, current.Saved, current.Ended
		m.adopt(current.Records)
		for _, l := range current.Live {
			m.live[l.ID] = &l
		}
	}
	return m, nil
}

func (m *Meter) dayPath(date string) string { return filepath.Join(m.options.Dir, date+".json") }

func load(path string, content any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return err
	} else if head.Version != formatVersion {
		return fmt.Errorf("it has format %d, and this prorata reads %d", head.Version, formatVersion)
	}
	var days struct{ Records []struct{ Day string } }
	if err := json.Unmarshal(data, &days); err != nil {
		return err
	}
	for _, record := range days.Records {
		if _, err := time.Parse(time.DateOnly, record.Day); err != nil { // it names a file
			return fmt.Errorf("a record has the day %.40q", record.Day)
		}
	}
	return json.Unmarshal(data, content)
}

// read loads a file that will be written again. One that it cannot read, it moves out of harm's way.
func (m *Meter) read(path string, content any) bool {
	err := load(path, content)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, os.Rename(path, path+".unread"))
		m.trouble = fmt.Sprintf("the usage records in %s cannot be read (%v), and are left out; the file is kept as %[1]s.unread", path, err)
	}
	return err == nil
}

// Trouble says which records were found damaged, if any were.
func (m *Meter) Trouble() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trouble
}

// SetRetention takes effect at the next save.
func (m *Meter) SetRetention(retention time.Duration) {
	m.saving.Lock()
	defer m.saving.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.options.Retention = retention
}

// Due reports whether it is time to save.
func (m *Meter) Due(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	age := now.Sub(m.saved).Abs()
	return age >= savePeriod || m.urgent && age >= urgentPeriod
}

// Save writes the meter to disk, files the days that are over, and drops what is past the retention.
// It holds up no other method but Records.
func (m *Meter) Save(now time.Time) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	current, over := m.snapshot(now)
	if err := write(filepath.Join(m.options.Dir, currentName), current); err != nil {
		return err
	}
	for date, records := range over {
		if err := write(m.dayPath(date), dayFile{formatVersion, records}); err != nil {
			return err
		}
		m.forget(date, records)
	}
	dates, err := m.filedDates()
	for _, date := range dates {
		if date < dateOf(now.Add(-m.options.Retention)) {
			err = errors.Join(err, os.Remove(m.dayPath(date)))
		}
	}
	return err
}

func (m *Meter) snapshot(now time.Time) (current currentFile, over map[string][]api.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.saved, m.urgent = now.UTC(), false
	m.ended = slices.DeleteFunc(m.ended, func(s api.Story) bool { return now.Sub(s.Ended) > m.options.Retention })
	current = currentFile{dayFile: dayFile{Version: formatVersion}, Series: m.series, Saved: m.saved, Ended: slices.Clone(m.ended)}
	for _, l := range m.live {
		current.Live = append(current.Live, *l)
	}
	over = map[string][]api.Record{}
	for date, d := range m.days {
		records := d.list()
		if current.Records = append(current.Records, records...); date < dateOf(now.Add(-fileAfter)) {
			over[date] = records
		}
	}
	return current, over
}

// forget drops a day from memory, unless it has been charged to while it was being filed.
func (m *Meter) forget(date string, filed []api.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.EqualFunc(m.days[date].list(), filed, func(a, b api.Record) bool { return a.Held == b.Held && a.Use == b.Use }) {
		delete(m.days, date)
	}
}

func write(path string, content any) error {
	data, err := json.Marshal(content)
	if err == nil {
		err = fsutil.Write(path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("save the usage records: %w", err)
	}
	return nil
}

func (m *Meter) filedDates() (dates []string, err error) {
	entries, err := os.ReadDir(m.options.Dir)
	for _, entry := range entries {
		date, ok := strings.CutSuffix(entry.Name(), ".json")
		if _, malformed := time.Parse(time.DateOnly, date); ok && malformed == nil {
			dates = append(dates, date)
		}
	}
	return dates, err
}

// Records is [api.Client.Usage]. It fails rather than give a bill that lacks a day.
func (m *Meter) Records(since, until string) ([]api.Record, error) {
	m.saving.Lock()
	defer m.saving.Unlock()
	byDate := map[string][]api.Record{}
	m.mu.Lock()
	for date, d := range m.days {
		byDate[date] = d.list()
	}
	m.mu.Unlock()
	dates, err := m.filedDates()
	if err != nil {
		return nil, fmt.Errorf("list the usage records: %w", err)
	}
	records := []api.Record{}
	for _, date := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(dates, maps.Keys(byDate))))) {
		if date < since || until != "" && date > until {
			continue
		}
		filed := dayFile{Records: byDate[date]}
		if filed.Records == nil {
			if err := load(m.dayPath(date), &filed); err != nil {
				return nil, fmt.Errorf("cannot read %s (%w); restore it, or remove it to do without that day", m.dayPath(date), err)
			}
		}
		records = append(records, filed.Records...)
	}
	return records, nil
}
