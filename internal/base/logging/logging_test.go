package logging

import (
	"regexp"
	"strings"
	"testing"
)

func TestEntriesAreAsAsked(t *testing.T) {
	const day = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d`
	for settings, want := range map[Settings]string{
		{"info", "console", "epoch"}:    `^\d{10}\.\d{6} \[INFO\]  said: job=a\n$`,
		{"1", "console", "millis"}:      `^\d{13} \[DEBUG\] whispered\n\d{13} \[INFO\]`,
		{"INFO", "json", "nano"}:        `^\{"@timestamp":\d{19},"@level":"info","@message":"said","job":"a"\}\n$`,
		{"info", "JSON", "iso8601"}:     `^\{"@timestamp":"` + day + `\.\d{3}(Z|[+-]\d{4})","@level"`,
		{"info", "json", "rfc3339"}:     `^\{"@timestamp":"` + day + `(Z|[+-]\d\d:\d\d)","@level"`,
		{"info", "json", "rfc3339nano"}: `^\{"@timestamp":"` + day + `\.\d+(Z|[+-]\d\d:\d\d)","@level"`,
		{"error", "json", "epoch"}:      `^$`,
	} {
		var out strings.Builder
		log, err := New(&out, settings)
		if err != nil {
			t.Fatal(err)
		}
		log.Debug("whispered")
		log.Info("said", "job", "a")
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("%v logged %q", settings, out.String())
		}
	}
}

func TestAWrongSettingIsNamed(t *testing.T) {
	for settings, want := range map[Settings]string{
		{"loud", "json", "epoch"}: `level "loud"`, {"0", "json", "epoch"}: `level "0"`,
		{"info", "xml", "epoch"}: `format "xml"`, {"info", "json", "utc"}: `encoding "utc"`,
	} {
		if _, err := New(nil, settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", settings, err, want)
		}
	}
}
