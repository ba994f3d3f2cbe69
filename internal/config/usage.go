package config

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Usage says what is recorded of tenants, and for how long.
type Usage struct {
	RetentionDays *int     `yaml:"retentionDays"`
	MetaKeys      []string `yaml:"metaKeys"`
}

// Validate reports a setting that is out of bounds.
func (u Usage) Validate() error {
	if days := u.RetentionDays; days != nil && (*days < 1 || *days > 3660) {
		return errors.New("retentionDays must be from 1 to 3660")
	}
	if len(u.MetaKeys) > 8 {
		return errors.New("metaKeys can name at most 8 keys")
	}
	return nil
}

// warnings describes the keys that a job's meta is unlikely to have.
func (u Usage) warnings() (warnings []string) {
	for _, key := range u.MetaKeys {
		bare := strings.TrimSuffix(strings.TrimPrefix(key, "${"), "}")
		bare = strings.TrimPrefix(strings.TrimPrefix(bare, "meta."), "NOMAD_META_")
		switch words := strings.Fields(key); {
		case len(words) == 0:
			warnings = append(warnings, "an entry of usage.metaKeys is empty; remove it")
		case len(words) > 1:
			warnings = append(warnings, fmt.Sprintf(
				"usage.metaKeys: %.60q is read as one key; list several as [team, owner]", key))
		case bare != key:
			warnings = append(warnings, fmt.Sprintf(
				"usage.metaKeys: %.60q is read literally; write the key as it appears in the job's meta block, %.60q",
				key, bare))
		}
	}
	return warnings
}

// Retention is zero if it is not set.
func (u Usage) Retention() time.Duration {
	if u.RetentionDays == nil {
		return 0
	}
	return time.Duration(*u.RetentionDays) * 24 * time.Hour
}
