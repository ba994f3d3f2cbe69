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

// object is a JSON object whose fields stay as they were written, until they are set.
type object map[string]any

// UnmarshalJSON goes no deeper than the object's own fields.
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

// set replaces the field at a path of objects. An empty value removes it, as runtimes do not all take null.
func (o object) set(value any, path ...string) error {
	name := path[0]
	for other := range o {
		// runc would read it in place of ours, and crun would not.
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
			_ = inner.UnmarshalJSON(written) // what is missing is empty, and the spec's types have been checked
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

// writeJSON replaces a file whole. Only its folder's owner may read it, since it has a grant's secret.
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
		_ = file.Chown(int(dirStat.Uid), int(dirStat.Gid)) // only root can, as under sudo
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
