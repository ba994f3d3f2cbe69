package device

import (
	"maps"
	"slices"
	"strings"
)

// GrantVariablePrefix starts the name of the variable that tells the stub where a grant is.
const GrantVariablePrefix = "PRORATA_GRANT_"

// Environ applies the edits to an environment in the form of [os.Environ], for a tenant that
// shares the host's files. Grants that the environment already names are left out.
func (e Edits) Environ(base []string) []string {
	env := map[string]string{}
	for _, entry := range base {
		name, value, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, GrantVariablePrefix) && !slices.Contains(e.Unset, name) {
			env[name] = value
		}
	}
	maps.Copy(env, e.Env)
	maps.Copy(env, e.HostEnv)
	for name, first := range map[string][]string{
		"LD_PRELOAD": e.Preload, "LD_LIBRARY_PATH": e.LibraryDirs, "PATH": e.ProgramDirs,
	} {
		if len(first) == 0 {
			continue
		}
		list := slices.Clone(first)
		if env[name] != "" {
			list = appendNew(list, strings.Split(env[name], ":"))
		}
		env[name] = strings.Join(list, ":")
	}

	var result []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		result = append(result, name+"="+env[name])
	}
	return result
}
