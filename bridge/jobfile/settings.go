package jobfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/store/locate"
)

// Value is a setting as it was typed, and where.
type Value struct {
	Key, Text string
	// Origin is the place that an error names, such as "job.yaml:3" or "--master".
	Origin string
	// items is set if the value is a list.
	items []Value
	// fields is set for an item of gate.checks.
	fields map[string]Value
	// dir is the folder from which a relative path in the value starts.
	dir string
}

func (v Value) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", v.Origin, v.Key, fmt.Errorf(format, args...))
}

// Path is the value as an absolute local path.
func (v Value) Path() string {
	path := expandHome(v.Text)
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(v.dir, path)
}

func expandHome(path string) string {
	home, err := os.UserHomeDir()
	if err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}

// words is the value as a list. One written as a string is split as a shell would, with nothing expanded.
func (v Value) words() ([]Value, error) {
	if v.items != nil {
		return v.items, nil
	}
	texts, err := shellquote.Split(v.Text)
	if err != nil {
		return nil, v.errorf("%v: close the quote, or write a list", strings.ToLower(err.Error()))
	}
	return v.withItems(texts).items, nil
}

func (v Value) withItems(texts []string) Value {
	item := v
	v.items = []Value{}
	for _, item.Text = range texts {
		v.items = append(v.items, item)
	}
	return v
}

// Settings is a job as its file and flags spell it. Whatever is set later overrides.
type Settings struct {
	cwd, fileDir string
	values       map[string]Value
	tables       map[string]map[string]Value
	secretFile   string
	// identity is known once the Spark settings are resolved.
	identity locate.Identity
}

// New returns empty settings. Relative paths in flags start from cwd.
func New(cwd string) *Settings {
	return &Settings{
		cwd:    cwd,
		values: map[string]Value{},
		tables: map[string]map[string]Value{"env": {}, "inputs": {}, "outputs": {}, "spark.conf": {}},
	}
}

// longForm returns the key that a section stands for if it is given one value: `webhook: URL` sets webhook.url.
func longForm(key string) string {
	if key == "webhook" {
		return "webhook.url"
	}
	return key
}

var entryPoints = []string{"script", "module", "command"}

// Set sets one key from a flag. A list may be written as in the file, or as in a shell.
func (s *Settings) Set(flag, key, text string) error {
	v := Value{Key: longForm(canonical(key)), Text: text, Origin: flag, dir: s.cwd}
	name, entry, ok := tableEntry(key)
	if ok {
		v.Key = name + "." + entry
		s.tables[name][entry] = v
		return usage(checkText(v))
	}
	metric, bound, ok := checkBound(key)
	if ok {
		v.Key = key
		return usage(setBound(s.values["gate.checks"], metric, bound, v))
	}
	kind, known := shapeOf(v.Key)
	var err error
	switch {
	case isSection(v.Key) && v.Key != executorsKey || kind == table:
		return usage(v.errorf("set one of its keys, as %s.KEY=VALUE", v.Key))
	case !known:
		return api.Usagef("%s: %w", flag, unknownKey(v.Key))
	case kind == list && strings.HasPrefix(text, "["):
		v, err = parseList(v)
	case kind == checkList:
		v, err = parseChecks(v)
	}
	if err != nil {
		return usage(err)
	}
	s.override(v)
	return usage(checkText(v))
}

// SetEntry sets the script, the module or the command from the command line. Arguments replace the file's.
func (s *Settings) SetEntry(key string, words []string) error {
	entry := Value{Key: key, Text: words[0], Origin: "the command line", dir: s.cwd}
	if key == "command" {
		entry = entry.withItems(words[:1])
	}
	s.override(entry)
	args := Value{Key: "args", Origin: entry.Origin}.withItems(words[1:])
	if len(args.items) > 0 {
		s.override(args)
	}
	return usage(errors.Join(checkText(entry), checkText(args)))
}

// override sets a value. Setting one of script, module and command unsets the other two, and a number of executors
// unsets their bounds.
func (s *Settings) override(v Value) {
	if v.Key == executorsKey {
		delete(s.values, minKey)
		delete(s.values, maxKey)
	}
	if slices.Contains(entryPoints, v.Key) {
		for _, key := range entryPoints {
			delete(s.values, key)
		}
	}
	s.values[v.Key] = v
}

// maxText is what Linux allows for one argument or variable, less room for placeholders.
const maxText = 120 << 10

func checkText(v Value) error {
	for _, item := range append([]Value{v}, v.items...) {
		switch {
		case !utf8.ValidString(item.Text) || strings.ContainsRune(item.Text, undecodable):
			return item.errorf("the text is not UTF-8: save it as UTF-8")
		case strings.ContainsRune(item.Text, 0):
			return item.errorf("the text holds a NUL character, which no process can be given: remove it")
		case len(item.Text) > maxText:
			return item.errorf("the text is longer than %s: put it in a file beside the script", human.Bytes(maxText))
		}
	}
	return nil
}

func usage(err error) error {
	if err == nil {
		return nil
	}
	return api.Usagef("%w", err)
}
