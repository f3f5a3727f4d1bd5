package stage

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/textfile"
)

// The limits of a bundle.
const (
	MaxBundleBytes = 256 << 20
	MaxBundleFiles = 50_000
)

var alwaysIgnored = []string{".git", ".torchwick", "__pycache__"}

// Bundle is the files of the code folder that are shipped.
type Bundle struct {
	dir   string
	store fs.FileInfo
	files []bundled
	Bytes int64
}

type bundled struct {
	name string
	info fs.FileInfo
	// path is set for a file that is not in the code folder.
	path string
}

// NewBundle chooses the files to ship. It takes everything in the code folder and follows links, but leaves out a store
// that lies inside the folder, and whatever .gitignore and .torchwickignore files name.
func NewBundle(plan *job.Plan) (*Bundle, error) {
	b := &Bundle{dir: plan.Code.Dir}
	if plan.Store.HDFS == nil {
		// A store that does not exist yet has no files to leave out.
		b.store, _ = os.Stat(plan.Store.Root)
	}
	err := b.collect(plan)
	if err == nil && plan.Code.Call != "" {
		err = b.addFrom(plan.Code.Call, job.CallFile)
	}
	b.remove(plan.Code.Without)
	tooMany := errors.Is(err, errTooMany)
	if tooMany || b.Bytes > MaxBundleBytes {
		return nil, b.tooLarge(tooMany)
	}
	if err != nil {
		return nil, unreadableCode(err)
	}
	return b, nil
}

func unreadableCode(err error) error {
	return api.Usagef("cannot read the code: %w; make it readable, or name it in .torchwickignore", err)
}

func (b *Bundle) collect(plan *job.Plan) error {
	top, err := os.Stat(b.dir)
	if err != nil {
		return err
	}
	var patterns []gitignore.Pattern
	for _, name := range alwaysIgnored {
		patterns = append(patterns, gitignore.ParsePattern(name, nil))
	}
	if b.store != nil && os.SameFile(top, b.store) {
		patterns = append(patterns, storePatterns(b.dir, plan.Name)...)
	}
	err = b.walk(nil, patterns, []fs.FileInfo{top})
	if err != nil {
		return err
	}
	// The script is shipped whatever the ignore files say.
	script := plan.Work.Script
	if script == "" || slices.ContainsFunc(b.files, func(f bundled) bool { return f.name == script }) {
		return nil
	}
	info, err := os.Stat(filepath.Join(b.dir, script))
	if err != nil {
		return err
	}
	b.add(script, info)
	return nil
}

func (b *Bundle) addFrom(path, name string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	b.remove(filepath.Join(b.dir, name))
	b.add(name, info)
	b.files[len(b.files)-1].path = path
	return nil
}

// remove takes a file out of the bundle, under whichever names links have given it.
func (b *Bundle) remove(path string) {
	unwanted, err := os.Stat(path)
	if err == nil {
		b.files = slices.DeleteFunc(b.files, func(file bundled) bool { return os.SameFile(file.info, unwanted) })
	}
}

// storeEntries matches what torchwick writes in a job's folder.
var storeEntries = []string{
	"runs", "published", "code/*.tar.gz", "windows", "trials", "inputs", "pending", "lease", "pins", "challenger",
	"outputs/*T*Z", "job.json", "schedule.json", "late.json",
}

// storePatterns is for a code folder that is the store too. Without them, each bundle would hold all earlier ones.
// A job's folder may be one of the code's as well, so it is not left out as a whole.
func storePatterns(dir, name string) (patterns []gitignore.Pattern) {
	jobs := []string{name}
	others, _ := fs.Glob(os.DirFS(dir), "*/job.json")
	for _, other := range others {
		jobs = append(jobs, filepath.Dir(other))
	}
	for _, job := range jobs {
		for _, entry := range storeEntries {
			patterns = append(patterns, gitignore.ParsePattern("/"+job+"/"+entry, nil))
		}
	}
	return patterns
}

// Files is how many files and empty folders the bundle has.
func (b *Bundle) Files() int { return len(b.files) }

var errTooMany = errors.New("too many files")

func (b *Bundle) add(name string, info fs.FileInfo) {
	b.files = append(b.files, bundled{name: name, info: info})
	if !info.IsDir() {
		b.Bytes += info.Size()
	}
}

// walk adds a folder's files. It knows the folders above it, so that a link back to one of them is not followed.
func (b *Bundle) walk(path []string, patterns []gitignore.Pattern, ancestors []fs.FileInfo) error {
	dir := filepath.Join(b.dir, filepath.Join(path...))
	children, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(children) == 0 && len(path) > 0 {
		b.add(filepath.Join(path...), ancestors[len(ancestors)-1])
	}
	patterns = slices.Concat(patterns, readIgnores(dir, path))
	ignored := gitignore.NewMatcher(patterns)
	for _, child := range children {
		childPath := append(slices.Clip(path), child.Name())
		info, err := os.Stat(filepath.Join(dir, child.Name()))
		same := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
		switch {
		case err != nil && child.Type()&fs.ModeSymlink != 0: // A dangling link is left out.
		case ignored.Match(childPath, err == nil && info.IsDir()):
		case err != nil:
			return err
		case len(b.files) >= MaxBundleFiles:
			return errTooMany
		case info.Mode().IsRegular():
			b.add(filepath.Join(childPath...), info)
		case info.IsDir() && !same(b.store) && !slices.ContainsFunc(ancestors, same):
			err := b.walk(childPath, patterns, append(slices.Clip(ancestors), info))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func readIgnores(dir string, path []string) (patterns []gitignore.Pattern) {
	for _, name := range []string{".gitignore", ".torchwickignore"} {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		for line := range strings.SplitSeq(textfile.Decode(data), "\n") {
			if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
				patterns = append(patterns, gitignore.ParsePattern(line, path))
			}
		}
	}
	return patterns
}

func (b *Bundle) tooLarge(tooMany bool) error {
	var text strings.Builder
	if tooMany {
		counts := map[string]int{}
		fullest := ""
		for _, file := range b.files {
			top, _, _ := strings.Cut(file.name, "/")
			counts[top]++
			if counts[top] > counts[fullest] {
				fullest = top
			}
		}
		fmt.Fprintf(&text, "the code folder %s has more than the %d files that can be shipped, most of them in %s.",
			b.dir, MaxBundleFiles, fullest)
	} else {
		fmt.Fprintf(&text, "the code folder %s has %s, and %s can be shipped.",
			b.dir, human.Bytes(b.Bytes), human.Bytes(MaxBundleBytes))
	}
	text.WriteString(" Its largest files:\n")
	slices.SortStableFunc(b.files, func(x, y bundled) int { return cmp.Compare(y.info.Size(), x.info.Size()) })
	for _, file := range b.files[:min(5, len(b.files))] {
		fmt.Fprintf(&text, "  %10s  %s\n", human.Bytes(file.info.Size()), file.name)
	}
	return api.Usagef("%sName what the training does not need in .torchwickignore, or set code to a smaller folder.",
		text.String())
}

// Write packs the files and returns the SHA-256 of the tar stream. The same names, contents and
// executable bits give the same bytes, whoever packs them and whenever.
func (b *Bundle) Write(w io.Writer) (string, error) {
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(compressed, sum))
	for _, file := range b.files {
		err := b.pack(archive, file)
		if err != nil {
			return "", err
		}
	}
	err := errors.Join(archive.Close(), compressed.Close())
	if err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func (b *Bundle) pack(archive *tar.Writer, file bundled) error {
	if file.info.IsDir() {
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: file.name, Mode: 0o755})
	}
	header := &tar.Header{Name: file.name, Size: file.info.Size(), Mode: 0o644}
	if file.info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	content, err := os.Open(cmp.Or(file.path, filepath.Join(b.dir, file.name)))
	if err != nil {
		return unreadableCode(err)
	}
	defer content.Close()
	err = archive.WriteHeader(header)
	if err != nil {
		return err
	}
	_, err = io.CopyN(archive, content, header.Size)
	if errors.Is(err, io.EOF) {
		return api.Usagef("%s shrank while it was packed: submit again, or name it in .torchwickignore", content.Name())
	}
	return err
}
