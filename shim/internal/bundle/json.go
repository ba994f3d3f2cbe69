package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// object is a JSON object whose fields are kept byte for byte, unless they are set.
type object map[string]any

// UnmarshalJSON decodes only the top level, and keeps each value as raw JSON.
func (o *object) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(data, &fields)
	*o = object{}
	for name, value := range fields {
		(*o)[name] = value
	}
	return err
}

func readObject(path string) (object, error) {
	var o object
	err := ocispec.ReadJSON(path, &o)
	return o, err
}

// set replaces the field at a path of nested objects. A zero value removes the field, because not all runtimes accept
// null.
func (o object) set(value any, path ...string) error {
	name := path[0]
	for other := range o {
		// runc matches keys in any letter case and would read this one instead of ours. crun would not.
		if other != name && strings.EqualFold(other, name) {
			return fmt.Errorf("the spec has the key %q; write it as %q", other, name)
		}
	}
	switch {
	case len(path) > 1:
		inner, ok := o[name].(object)
		if !ok {
			inner = object{}
			written, _ := o[name].(json.RawMessage)
			_ = inner.UnmarshalJSON(written) // a missing field gives an empty object, and Load has checked the types
			o[name] = inner
		}
		return inner.set(value, path[1:]...)
	case reflect.ValueOf(value).IsZero():
		delete(o, name)
	default:
		o[name] = value
	}
	return nil
}

// writeJSON replaces a file atomically. Only the owner of its directory may read it, because it has a grant's secret.
func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".prorata-")
	if err != nil {
		return err
	}
	var dirStat unix.Stat_t
	if unix.Stat(filepath.Dir(path), &dirStat) == nil {
		_ = file.Chown(int(dirStat.Uid), int(dirStat.Gid)) // this succeeds only for root, as under sudo
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
