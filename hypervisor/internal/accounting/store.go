package accounting

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
	"github.com/prorata-gpu/prorata/internal/base/statefile"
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
	// BootID tells whether a saved uptime is of this boot.
	BootID    string
	Retention time.Duration
	Log       *slog.Logger
}

// dayFile has the records of a day that is over.
type dayFile struct {
	statefile.Header
	Records []api.Record `json:"records"`
}

// currentFile has all that still changes. Its records of a day come before that day's own file.
type currentFile struct {
	dayFile
	Series string      `json:"series"`
	Saved  time.Time   `json:"saved"`
	Live   []liveGrant `json:"live"`
	Ended  []api.Story `json:"ended"`
	// BootTime is when the boot with BootID began, by the wall clock as it was set when the file was saved.
	BootID   string    `json:"boot_id,omitempty"`
	BootTime time.Time `json:"boot_time,omitzero"`
}

// recordsFile is either kind of file.
type recordsFile interface {
	statefile.Content
	records() []api.Record
}

func (f *dayFile) records() []api.Record { return f.Records }

func newDayFile(records []api.Record) dayFile {
	return dayFile{statefile.Header{Version: formatVersion}, records}
}

// Open loads the records in a directory. A damaged file is not an error: see [Meter.Warnings].
func Open(now Instant, options Options) (*Meter, error) {
	if err := fsutil.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the directory for usage records: %w", err)
	}
	m := &Meter{
		dir: options.Dir, host: options.Host, bootID: options.BootID, log: options.Log, retention: options.Retention,
		clock: clock{bootTime: now.bootTime()}, series: rand.Text(), saved: now.Time.UTC(), urgent: true,
		live: map[string]*liveGrant{}, days: map[string]day{},
	}
	var current currentFile
	if !m.loadOrSetAside(filepath.Join(m.dir, currentName), &current) {
		return m, nil
	}
	m.series, m.saved, m.ended = current.Series, current.Saved, current.Ended
	m.adopt(current.Records)
	for _, story := range m.ended {
		fillInCharges(story, story.Ended)
	}
	for _, g := range current.Live {
		fillInCharges(g.Story, g.Charged)
		g.started = g.Created
		m.live[g.ID] = &g
	}
	if current.BootID == m.bootID && !current.BootTime.IsZero() {
		m.clock.bootTime = current.BootTime
		m.followClock(now)
	}
	return m, nil
}

func (m *Meter) dayPath(date string) string { return filepath.Join(m.dir, date+".json") }

func load(path string, file recordsFile) error {
	if err := statefile.Load(path, formatVersion, file); err != nil {
		return err
	}
	for _, record := range file.records() {
		if !isDate(record.Day) { // it names a file
			return statefile.Damaged(path, fmt.Sprintf("a record has the day %.40q", record.Day))
		}
	}
	return nil
}

func isDate(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	return err == nil
}

// loadOrSetAside loads a file that will be written again. One that it cannot read, it renames.
func (m *Meter) loadOrSetAside(path string, file recordsFile) bool {
	err := load(path, file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, os.Rename(path, path+".unread"))
		m.damageErr.Set(fmt.Errorf("the usage records in %s cannot be read (%w), and are left out; "+
			"the file is kept as %[1]s.unread", path, err))
	}
	return err == nil
}

// SetRetention takes effect at the next save.
func (m *Meter) SetRetention(retention time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.retention = retention
}

// SaveIfDue saves the meter when it is time to. A save that fails is tried again when the next is due, so a full
// disk loses nothing while the hypervisor runs.
func (m *Meter) SaveIfDue(now Instant) {
	m.mu.Lock()
	m.followClock(now)
	age := now.Time.Sub(m.saved).Abs()
	due := age >= savePeriod || m.urgent && age >= urgentPeriod
	m.mu.Unlock()
	if due {
		m.saveErr.Report(m.Save(now), m.log.Error, "the usage records on disk are out of date")
	}
}

// Save writes the meter to disk, moves finished days to their own files, and deletes expired records. It blocks no
// other method.
func (m *Meter) Save(now Instant) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	current, finished, expiry := m.snapshot(now)
	if err := save(filepath.Join(m.dir, currentName), current); err != nil {
		return err
	}
	for date, records := range finished {
		if err := save(m.dayPath(date), newDayFile(records)); err != nil {
			return err
		}
		m.forget(date, records)
	}
	dates, err := m.filedDates()
	for _, date := range dates {
		if date < dateOf(expiry) {
			err = errors.Join(err, os.Remove(m.dayPath(date)))
		}
	}
	return err
}

// snapshot returns what is to be saved: the current file, and the records of the days that are over. What came
// before the expiry is to be deleted.
func (m *Meter) snapshot(now Instant) (current currentFile, finished map[string][]api.Record, expiry time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClock(now)
	m.saved, m.urgent = now.Time.UTC(), false
	if now.Uptime >= m.clock.expireAfter {
		expiry = m.saved.Add(-m.retention)
	}
	m.ended = slices.DeleteFunc(m.ended, func(s api.Story) bool { return s.Ended.Before(expiry) })
	current = currentFile{
		dayFile: newDayFile(nil), Series: m.series, Saved: m.saved, Ended: slices.Clone(m.ended),
		BootID: m.bootID, BootTime: m.clock.bootTime,
	}
	for _, g := range m.live {
		current.Live = append(current.Live, *g)
	}
	finished = map[string][]api.Record{}
	for date, d := range m.days {
		records := d.list()
		current.Records = append(current.Records, records...)
		if date < dateOf(m.saved.Add(-fileAfter)) {
			finished[date] = records
		}
	}
	return current, finished, expiry
}

// forget drops a day from memory, unless it has been charged to while it was being filed.
func (m *Meter) forget(date string, filed []api.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	same := func(a, b api.Record) bool { return a.Held == b.Held && a.Use == b.Use }
	if slices.EqualFunc(m.days[date].list(), filed, same) {
		delete(m.days, date)
	}
}

func save(path string, content statefile.Content) error {
	if err := statefile.Save(path, content); err != nil {
		return fmt.Errorf("save the usage records: %w", err)
	}
	return nil
}

func (m *Meter) filedDates() (dates []string, err error) {
	entries, err := os.ReadDir(m.dir)
	for _, entry := range entries {
		if date, ok := strings.CutSuffix(entry.Name(), ".json"); ok && isDate(date) {
			dates = append(dates, date)
		}
	}
	return dates, err
}
