package torchwick_test

import (
	"encoding"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/codebundle"
	"torchwick/bridge/format"
	"torchwick/bridge/format/inputs"
)

var update = flag.Bool("update", false, "add the new fields to the files in testdata")

// jsonFields lists every field that a type's JSON can have, as "path.to.field kind".
func jsonFields(path string, t reflect.Type) []string {
	if t.Kind() == reflect.Pointer {
		return jsonFields(path, t.Elem())
	}
	if t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return []string{path + " custom"}
	}
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		return jsonFields(path+"[]", t.Elem())
	case reflect.Map:
		return jsonFields(path+".*", t.Elem())
	case reflect.Struct:
		var fields []string
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "-" {
				continue
			}
			if field.Anonymous && name == "" {
				fields = append(fields, jsonFields(path, field.Type)...)
			} else {
				fields = append(fields, jsonFields(path+"."+name, field.Type)...)
			}
		}
		return fields
	}
	return []string{path + " " + t.Kind().String()}
}

// The contracts share a few small types. This test shows which contracts a change to one of those reaches, and it
// keeps what a release has offered from being renamed or removed.
func TestTheStoredAndThePublicJSONOnlyGrow(t *testing.T) {
	for file, fields := range map[string][]string{
		"testdata/public-fields.txt": slices.Concat(
			jsonFields("status", reflect.TypeFor[api.Status]()),
			jsonFields("history", reflect.TypeFor[api.History]()),
			jsonFields("windows", reflect.TypeFor[[]api.Window]()),
			jsonFields("versions", reflect.TypeFor[[]api.Version]()),
			jsonFields("prune", reflect.TypeFor[api.PruneReport]()),
			jsonFields("code", reflect.TypeFor[codebundle.Fetched]()),
		),
		"testdata/stored-fields.txt": slices.Concat(
			jsonFields("manifest", reflect.TypeFor[format.Manifest]()),
			jsonFields("inputs", reflect.TypeFor[inputs.WindowInputs]()),
		),
	} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
		for _, field := range promised {
			require.True(t, slices.Contains(fields, field), "%s promises %q, which is gone", file, field)
		}
		if *update {
			slices.Sort(fields)
			require.NoError(t, os.WriteFile(file, []byte(strings.Join(fields, "\n")+"\n"), 0o666))
			continue
		}
		for _, field := range fields {
			require.True(t, slices.Contains(promised, field),
				"%q is new. If it is to be promised for good, add it to %s with `go test . -update`", field, file)
		}
	}
}
