package config

import (
	"errors"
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

// Retention is zero if it is not set.
func (u Usage) Retention() time.Duration {
	if u.RetentionDays == nil {
		return 0
	}
	return time.Duration(*u.RetentionDays) * 24 * time.Hour
}
