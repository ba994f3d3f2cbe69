package api

import "testing"

func TestTenantNameForEachIntegration(t *testing.T) {
	command := &Process{Command: "/usr/bin/python3 train.py --key=secret"}
	for want, grant := range map[string]Grant{
		"python3":  {Process: command},
		"0123abcd": {Process: command, Container: &Container{ID: "0123abcd"}},
		"ml/bert-0/main": {
			Process:   command,
			Container: &Container{ID: "0123abcd", Name: "main", Pod: "bert-0", PodNamespace: "ml"},
		},
		"prod/api/serve": {
			Nomad:     &Nomad{Namespace: "prod", Job: "api", Task: "serve"},
			Container: &Container{ID: "0123abcd"},
		},
		"my job":    {Process: &Process{Command: JoinCommand([]string{"/opt/my apps/my job", "--key", "secret"})}},
		`"odd"`:     {Process: &Process{Command: JoinCommand([]string{`"odd"`, "secret"})}},
		`"cut`:      {Process: &Process{Command: `"cut short`}},
		"(unnamed)": {Nomad: &Nomad{}},
	} {
		if got := grant.Tenant().String(); got != want {
			t.Errorf("the tenant is %q, want %q", got, want)
		}
	}
}
