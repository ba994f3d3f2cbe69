package jobspec

import (
	"fmt"
	"regexp"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	rankFile = "local/prorata-rank.env"
	// sourceEnd marks the end of the part of the template that loads the rank table.
	sourceEnd = "{{- $words"
	// RankItemPrefix starts the name of the variable's item that has a gang's ranks.
	RankItemPrefix = "prorata_ranks_"
)

// variableName is what Nomad accepts in the path of a variable, less the separator.
var variableName = regexp.MustCompile(`^[a-zA-Z0-9_~-]+$`)

// Ranks is a gang's rank table, from which each member learns its rank.
//
// Nomad assigns allocation indexes arbitrarily, so each member looks up its own node in the table, through a template.
// The first table is embedded in the template. Editing the template would replace the survivors of a lost member, so
// later tables go in the group's Nomad variable, which its tasks may read without a policy.
type Ranks struct {
	// Path and Item locate later tables. Path is empty if the job's or the group's name is not valid in a variable's
	// path.
	Path, Item string
	// Plan is the table: the address of rank 0, and then the node IDs in rank order.
	Plan string
}

// Ranks returns a gang's rank table, given the address of rank 0.
func (j *Job) Ranks(gang Gang, address string) Ranks {
	ranks := Ranks{
		Path: "nomad/jobs/" + *j.ID + "/" + gang.Group,
		Item: fmt.Sprint(RankItemPrefix, gang.Since.UnixMilli(), "_", gang.After),
		Plan: strings.Join(append([]string{address}, gang.Nodes...), " "),
	}
	if !variableName.MatchString(*j.ID) || !variableName.MatchString(gang.Group) || len(ranks.Path) > 128 {
		ranks.Path = ""
	}
	return ranks
}

// Teach injects the rank table into every task of a group, as a template. That replaces any running members.
func (j *Job) Teach(group string, ranks Ranks) {
	source := fmt.Sprintf("{{- $plan := %q }}\n", ranks.Plan)
	if ranks.Path != "" {
		source += fmt.Sprintf("{{- if nomadVarExists %[1]q }}{{ with nomadVar %[1]q }}"+
			"{{ with (index . %[2]q).Value }}{{ $plan = . }}{{ end }}{{ end }}{{ end }}\n",
			ranks.Path, ranks.Item)
	}
	setRankTemplates(j.Group(group), source)
}

func setRankTemplates(group *nomad.TaskGroup, source string) {
	for _, task := range group.Tasks {
		text := source + sourceEnd + ` := split " " $plan }}{{ $nodes := slice $words 1 }}` + "\n" +
			`{{- range $rank, $node := $nodes }}{{ if eq $node (env "node.unique.id") }}` + "\n"
		for _, variable := range [][2]string{
			{"RANK", "$rank"}, {"WORLD_SIZE", "len $nodes"}, {"MASTER_ADDR", "index $words 0"},
		} {
			text += fmt.Sprintf("PRORATA_%s={{ %s }}\n", variable[0], variable[1])
			if _, own := task.Env[variable[0]]; !own {
				text += fmt.Sprintf("%s={{ %s }}\n", variable[0], variable[1])
			}
		}
		template := &nomad.Template{
			DestPath:     new(rankFile),
			EmbeddedTmpl: new(text + "{{ end }}{{ end }}"),
			Envvars:      new(true),
			ChangeMode:   new("restart"),
		}
		task.Templates = append(without(task.Templates, isRankTemplate), template)
	}
}

func isRankTemplate(template *nomad.Template) bool {
	return valueOr(template.DestPath, "") == rankFile
}
