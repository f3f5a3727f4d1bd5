package jobfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
)

// The limits of a job file, as it is saved and with its aliases expanded.
const (
	MaxFileBytes     = 1 << 20
	MaxExpandedNodes = 50_000
)

// ReadFile sets every key that a job file has, and reports all that is wrong with them.
func (s *Settings) ReadFile(name string) error {
	path := Value{Text: name, dir: s.cwd}.Path()
	data, err := readLimited(path)
	if err != nil {
		return api.Usagef("job file %s: %w", name, err)
	}
	text := clean(data)
	if strings.ContainsRune(text, 0) {
		return api.Usagef("%s: it holds NUL bytes, so it is probably UTF-16 without a byte order mark: "+
			"save it as UTF-8", name)
	}
	root, err := parseDocument(text)
	if err != nil {
		return usage(explainSyntax(name, text, err))
	}
	s.fileDir = filepath.Dir(path)
	if root == nil {
		return nil
	}
	if !(&expansion{}).fits(root) {
		return api.Usagef("%s: with its aliases expanded it is larger than %d values or %s: use fewer aliases",
			name, MaxExpandedNodes, human.Bytes(MaxFileBytes))
	}
	r := reader{settings: s, name: name, seen: map[string]int{}}
	r.section("", root)
	if s.hasSecrets() {
		s.secretFile = path
	}
	const most = 10
	if len(r.problems) > most {
		r.problems = append(r.problems[:most], fmt.Errorf("and %d more", len(r.problems)-most))
	}
	return usage(errors.Join(r.problems...))
}

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no file %s: check the path after -f", path)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("it is larger than %s: keep data in files of its own", human.Bytes(MaxFileBytes))
	}
	return data, err
}

// parseDocument returns the file's one document, or nil if it is empty.
func parseDocument(text string) (root *yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, err
		}
		content := document.Content[0]
		if !isNull(content) && root != nil {
			return nil, secondDocumentError{line: content.Line}
		} else if !isNull(content) {
			root = content
		}
	}
}

// secondDocumentError is a file with more than one YAML document.
type secondDocumentError struct{ line int }

func (secondDocumentError) Error() string {
	return "a second document starts here: keep one job in a file"
}

// syntaxError splits the YAML library's message, which is the only place where it gives the line.
var syntaxError = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)

func explainSyntax(name, text string, err error) error {
	second, isSecond := errors.AsType[secondDocumentError](err)
	if isSecond {
		return fmt.Errorf("%s:%d: %w", name, second.line, second)
	}
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	line = max(line, 1)
	problem := parts[2]
	lines := strings.Split(text, "\n")
	// The parser sometimes names the first line of the enclosing block, so the lines after it are searched too.
	for i := line - 1; i < len(lines); i++ {
		if strings.HasPrefix(strings.TrimLeft(lines[i], " "), "\t") {
			return fmt.Errorf("%s:%d: the line is indented with a tab: YAML needs spaces", name, i+1)
		}
	}
	return fmt.Errorf("%s:%d: not valid YAML (%s): from this line on, "+
		"check the indentation, the brackets and the space after each colon, "+
		"and put quotes around a value with : # [ { or *", name, line, problem)
}

// expansion counts a document's values and bytes, to refuse one whose aliases would blow it up.
type expansion struct{ nodes, bytes int }

// fits walks the tree with its aliases expanded, for as long as it is within the limits.
func (e *expansion) fits(node *yaml.Node) bool {
	e.nodes++
	e.bytes += len(node.Value)
	if e.nodes > MaxExpandedNodes || e.bytes > MaxFileBytes || node.Alias != nil && !e.fits(node.Alias) {
		return false
	}
	for _, child := range node.Content {
		if !e.fits(child) {
			return false
		}
	}
	return true
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func dealias(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// pairs calls each for a mapping's entries. Those that are merged in with "<<" come first, so that the mapping's own
// entries override them.
func pairs(mapping *yaml.Node, merged bool, each func(key, value *yaml.Node, merged bool)) {
	for _, merging := range []bool{true, false} {
		for i := 0; i+1 < len(mapping.Content); i += 2 {
			key, content := dealias(mapping.Content[i]), dealias(mapping.Content[i+1])
			isMerge := key.Tag == "!!merge"
			switch {
			case isMerge != merging:
			case !isMerge:
				each(key, content, merged)
			case content.Kind == yaml.SequenceNode:
				for j := len(content.Content) - 1; j >= 0; j-- {
					pairs(dealias(content.Content[j]), true, each)
				}
			default:
				pairs(content, true, each)
			}
		}
	}
}

// reader copies a parsed job file into Settings, and collects what is wrong with it.
type reader struct {
	settings *Settings
	name     string
	// seen holds the line on which each key was set.
	seen     map[string]int
	problems []error
}

func (r *reader) at(key string, node *yaml.Node) Value {
	return Value{
		Key:    key,
		Text:   revealBraces.Replace(node.Value),
		Origin: fmt.Sprintf("%s:%d", r.name, node.Line),
		dir:    r.settings.fileDir,
	}
}

func (r *reader) report(err error) {
	if err != nil {
		r.problems = append(r.problems, err)
	}
}

// once refuses a key that is set twice. A key that was merged in with "<<" may be set again.
func (r *reader) once(key string, node *yaml.Node, merged bool) {
	first, again := r.seen[key]
	if again && !merged {
		r.report(r.at(key, node).errorf("it is set on line %d too: keep one", first))
	} else if !merged {
		r.seen[key] = node.Line
	}
}

func (r *reader) section(prefix string, node *yaml.Node) {
	if node.Kind != yaml.MappingNode {
		if prefix == "" {
			r.report(fmt.Errorf("%s:%d: expected lines such as \"script: train.py\", "+
				"with a plain colon and a space after it", r.name, node.Line))
		} else if !isNull(node) {
			r.report(r.at(strings.TrimSuffix(prefix, "."), node).errorf("expected keys below it, indented"))
		}
		return
	}
	pairs(node, false, func(keyNode, content *yaml.Node, merged bool) {
		typed := prefix + revealBraces.Replace(keyNode.Value)
		key := canonical(typed)
		if content.Kind != yaml.MappingNode {
			key = longForm(key)
		}
		kind, known := shapeOf(key)
		name, entry, isEntry := tableEntry(typed)
		switch {
		case prefix == "" && strings.HasPrefix(key, "x_"): // As in Compose files, x- keys only hold anchors.
		case isEntry:
			r.entry(name, entry, keyNode, content, merged)
		case isSection(key) && (key != executorsKey || content.Kind == yaml.MappingNode):
			r.section(key+".", content)
		case !known:
			r.report(fmt.Errorf("%s:%d: %w", r.name, keyNode.Line, unknownKey(key)))
		case isNull(content):
		case kind == table:
			r.table(key, "", content)
		case kind == checkList:
			r.once(key, keyNode, merged)
			v, err := readChecks(content, r.at)
			r.report(err)
			r.settings.values[key] = v
		default:
			r.once(key, keyNode, merged)
			v, err := r.plain(key, content, kind)
			r.report(err)
			r.settings.values[key] = v
		}
	})
}

// table reads a mapping, or a list of KEY=VALUE as Compose files and spark-submit have it.
func (r *reader) table(name, prefix string, node *yaml.Node) {
	switch node.Kind {
	case yaml.MappingNode:
		pairs(node, false, func(key, content *yaml.Node, merged bool) {
			r.entry(name, prefix+key.Value, key, content, merged)
		})
	case yaml.SequenceNode:
		for _, item := range node.Content {
			content := *dealias(item)
			entry, text, ok := strings.Cut(content.Value, "=")
			if ok {
				content.Value = text
				r.entry(name, entry, item, &content, false)
			} else {
				r.report(r.at(name, item).errorf("expected KEY=VALUE, or KEY: VALUE without the dash"))
			}
		}
	default:
		r.report(r.at(name, node).errorf("expected KEY: VALUE lines below it, indented"))
	}
}

func (r *reader) entry(name, entry string, key, content *yaml.Node, merged bool) {
	if name == "spark.conf" && content.Kind == yaml.MappingNode {
		r.table(name, entry+".", content)
		return
	}
	r.once(name+"."+entry, key, merged)
	v, err := r.plain(name+"."+entry, content, scalar)
	r.report(err)
	r.settings.tables[name][entry] = v
}

// plain takes scalars as they were typed, whatever type YAML would give them: 007 stays 007.
func (r *reader) plain(key string, node *yaml.Node, kind shape) (Value, error) {
	v := r.at(key, node)
	if node.Kind == yaml.SequenceNode && kind == list {
		v.items = []Value{}
		for _, child := range node.Content {
			item, err := r.plain(key, dealias(child), scalar)
			if err != nil {
				return v, err
			}
			v.items = append(v.items, item)
		}
	} else if node.Kind != yaml.ScalarNode {
		return v, v.errorf("expected one value, and YAML reads this as a list or a mapping: " +
			"put single quotes around it")
	}
	return v, checkText(v)
}

// parseList reads a flag's value that is written as a YAML list.
func parseList(v Value) (Value, error) {
	root, err := parseDocument(clean([]byte(v.Text)))
	if err != nil || root.Kind != yaml.SequenceNode {
		return v, v.errorf("%s is not a list such as [a, b]", v.Text)
	}
	var texts []string
	for _, child := range root.Content {
		if child.Kind != yaml.ScalarNode {
			return v, v.errorf("an item of %s is no plain value: put single quotes around it", v.Text)
		}
		texts = append(texts, revealBraces.Replace(child.Value))
	}
	return v.withItems(texts), nil
}
