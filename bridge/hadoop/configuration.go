// Package hadoop is what every client of a Hadoop cluster needs: the site's configuration, and who the user is.
package hadoop

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"torchwick/bridge/textfile"
)

// Configuration is Hadoop's, read as Hadoop reads it.
type Configuration struct {
	values map[string]string
	final  map[string]bool
}

// Hadoop has the same limit on substitutions.
const maxDepth = 20

// LoadConfiguration reads the site's files for HDFS. overrides is Spark's settings, of which spark.hadoop.* count.
func LoadConfiguration(overrides map[string]string) (*Configuration, error) {
	return LoadFiles(overrides, "core-site.xml", "hdfs-site.xml")
}

// FindFile returns the path of one of the site's files, or empty. As on a class path, the first folder that has it
// counts, and a variable may list several: Cloudera's spark-env.sh adds Hive's to HADOOP_CONF_DIR.
func FindFile(name string) string {
	dirs := append(filepath.SplitList(os.Getenv("HADOOP_CONF_DIR")), filepath.SplitList(os.Getenv("YARN_CONF_DIR"))...)
	home := os.Getenv("HADOOP_HOME")
	if len(dirs) == 0 && home != "" {
		dirs = []string{filepath.Join(home, "etc", "hadoop")}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		_, err := os.Stat(path)
		if dir != "" && !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return ""
}

// LoadFiles is LoadConfiguration for the files named. One that the site does not have is passed over.
func LoadFiles(overrides map[string]string, names ...string) (*Configuration, error) {
	c := &Configuration{values: map[string]string{}, final: map[string]bool{}}
	for _, name := range names {
		path := FindFile(name)
		if path == "" {
			continue
		}
		err := c.readFile(path, 0)
		if err != nil {
			return nil, err
		}
	}
	for key, value := range overrides {
		key, isHadoops := strings.CutPrefix(key, "spark.hadoop.")
		if isHadoops {
			c.values[key] = value
		}
	}
	return c, nil
}

type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Text       string     `xml:",chardata"`
	Children   []element  `xml:",any"`
}

// field is the text of a child or an attribute of that name.
func (e element) field(name string) (text string, found bool) {
	for _, attribute := range e.Attributes {
		if attribute.Name.Local == name {
			text, found = attribute.Value, true
		}
	}
	for _, child := range e.Children {
		if child.XMLName.Local == name {
			text, found = child.Text, true
		}
	}
	return strings.TrimSpace(text), found
}

func (c *Configuration) readFile(path string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%s includes itself", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decoder := xml.NewDecoder(bytes.NewReader([]byte(textfile.Decode(data))))
	decoder.CharsetReader = func(charset string, input io.Reader) (io.Reader, error) {
		encoding, err := htmlindex.Get(charset)
		if err == nil && !strings.HasPrefix(strings.ToLower(charset), "utf") {
			return encoding.NewDecoder().Reader(input), nil
		}
		return input, nil
	}
	var root element
	err = decoder.Decode(&root)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return c.read(root, path, depth)
}

func (c *Configuration) read(e element, path string, depth int) (err error) {
	switch e.XMLName.Local {
	case "property":
		name, _ := e.field("name")
		value, _ := e.field("value")
		if value != "" && !c.final[name] {
			c.values[name] = value
		}
		final, _ := e.field("final")
		if final == "true" {
			c.final[name] = true
		}
		return nil
	case "include":
		href, _ := e.field("href")
		href = strings.TrimPrefix(strings.TrimPrefix(href, "file://"), "file:")
		if !filepath.IsAbs(href) {
			href = filepath.Join(filepath.Dir(path), href)
		}
		_, hasFallback := e.field("fallback")
		_, err := os.Stat(href)
		if err == nil || !hasFallback {
			return c.readFile(href, depth+1)
		}
	}
	for _, child := range e.Children {
		err := c.read(child, path, depth)
		if err != nil {
			return err
		}
	}
	return nil
}

var variable = regexp.MustCompile(`\$\{([^}$ ]+)\}`)

// Get expands ${key}, ${user.name}, ${user.home}, ${env.NAME} and ${env.NAME:-default}. An unknown one stays.
func (c *Configuration) Get(key string) string {
	text := c.values[key]
	for depth := 0; depth < maxDepth && len(text) < 1<<16 && variable.MatchString(text); depth++ {
		text = variable.ReplaceAllStringFunc(text, func(match string) string {
			value, known := c.lookUp(match[2 : len(match)-1])
			if known {
				return value
			}
			return match
		})
	}
	return strings.TrimSpace(text)
}

func (c *Configuration) lookUp(name string) (string, bool) {
	reference, isEnvironment := strings.CutPrefix(name, "env.")
	if isEnvironment {
		return lookUpEnvironment(reference)
	}
	switch name {
	case "user.name":
		return LocalUser(), true
	case "user.home":
		return os.Getenv("HOME"), true
	}
	value, known := c.values[name]
	return value, known
}

// lookUpEnvironment knows NAME, NAME:-default for a variable that is empty, and NAME-default for one that is unset.
func lookUpEnvironment(reference string) (string, bool) {
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if hasFallback {
		return cmp.Or(os.Getenv(name), fallback), true
	}
	name, fallback, hasFallback = strings.Cut(reference, "-")
	value, isSet := os.LookupEnv(name)
	if isSet {
		return value, true
	}
	return fallback, hasFallback
}

// List splits a value at commas and white space.
func (c *Configuration) List(key string) []string {
	return strings.FieldsFunc(c.Get(key), func(r rune) bool { return strings.ContainsRune(", \t\n", r) })
}

// Keys lists the keys that begin with a prefix, in order.
func (c *Configuration) Keys(prefix string) []string {
	keys := slices.Sorted(maps.Keys(c.values))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// NameNodes lists the addresses of one name service, and of no other.
func (c *Configuration) NameNodes(service string) (addresses []string) {
	const key = "dfs.namenode.rpc-address."
	for _, node := range c.List("dfs.ha.namenodes." + service) {
		address := c.Get(key + service + "." + node)
		if address != "" {
			addresses = append(addresses, address)
		}
	}
	address := c.Get(key + service)
	if address != "" && len(addresses) == 0 {
		return []string{address}
	}
	return addresses
}
