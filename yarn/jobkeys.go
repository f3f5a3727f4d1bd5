package yarn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/jobfile"
	"torchwick/bridge/store/locate"
)

const defaultsFile = "spark-defaults.conf"

var (
	localMaster = regexp.MustCompile(`^local(?:\[\s*([1-9]\d*|\*)\s*(?:,\s*\d+\s*)?\])?$`)
	otherMaster = regexp.MustCompile(`^(?:yarn|spark://\S+:\d+|local-cluster\[\d+,\d+,\d+\])$`)
)

// ResolveKeys implements jobfile.Cluster: it resolves a job's keys under spark and container.
func (spark Installation) ResolveKeys(r *jobfile.Resolver, site jobfile.Site) jobfile.ClusterSettings {
	keys := jobKeys{resolver: r, conf: r.Table("spark.conf"), defaults: spark.Defaults}
	settings := job.Spark{
		Submit:    r.SparkSubmit(),
		Queue:     r.Text("spark.queue"),
		ProxyUser: r.Text("spark.proxy_user"),
		Jars:      keys.fileList("spark.jars"),
		Files:     keys.fileList("spark.files"),
	}
	keys.resolveLogin(&settings, site.Packaging)
	binary, set := r.Get("spark.linux_binary")
	if set {
		settings.LinuxBinary = r.ExistingPath(binary)
	}
	isNamed := keys.resolveMaster(&settings)
	keys.resolveConf(&settings)
	keys.resolveContainer(&settings)

	cluster := jobfile.ClusterSettings{
		Spark:      settings,
		Identity:   spark.identity(settings, site.Packaging),
		Python:     spark.ranksPython(settings),
		Files:      namesOnExecutors(settings.Files),
		UsesHadoop: settings.IsYARN(),
	}
	if !isNamed {
		cluster.Guessed = spark.whyNoMaster(settings)
	}
	if settings.IsLocal() {
		cluster.LocalCores = cmp.Or(localThreads(settings.Master), site.CPUs, 1)
	}
	if site.Packaging {
		// Whoever submits the package says as whom it runs.
		cluster.Spark.ProxyUser = ""
	}
	return cluster
}

// whyNoMaster is nil if the site's settings are known, so that local is right where they name no master.
func (spark Installation) whyNoMaster(settings job.Spark) error {
	if spark.Submit == "" && settings.Submit != "" {
		return fmt.Errorf("spark.submit is %s, and there is no such program: name one on PATH, or give its path",
			settings.Submit)
	}
	if spark.Unknown != nil {
		return fmt.Errorf("%w, so the site's master is not known: %s, or give --master", spark.Unknown, NameSparkHome)
	}
	return nil
}

// ranksPython prefers the user's choice to the site's, since the site's Python seldom has torch.
func (spark Installation) ranksPython(settings job.Spark) string {
	const key = "spark.pyspark.python"
	const variable = "PYSPARK_PYTHON"
	return cmp.Or(settings.Conf[key], os.Getenv(variable), spark.Defaults[key], spark.env[variable], "python3")
}

func (spark Installation) identity(settings job.Spark, packaging bool) locate.Identity {
	return locate.Identity{
		Login:    hadoop.Login{Principal: settings.Principal, Keytab: settings.Keytab, ProxyUser: settings.ProxyUser},
		Later:    packaging,
		Known:    spark.sessionUser,
		Settings: spark.allSettings(settings),
	}
}

// localThreads is the N of local[N], or else 0.
func localThreads(master string) int {
	parts := localMaster.FindStringSubmatch(master)
	if parts == nil {
		return 0
	}
	threads, _ := strconv.Atoi(parts[1])
	return threads
}

// namesOnExecutors gives the name that Spark gives each of --files: its base name, or the alias after a "#".
func namesOnExecutors(files string) (names []string) {
	for _, file := range strings.FieldsFunc(files, func(c rune) bool { return c == ',' }) {
		names = append(names, file[strings.LastIndexAny(file, "/#")+1:])
	}
	return names
}

// jobKeys reads a job's Spark settings from the three places that may hold them.
type jobKeys struct {
	resolver *jobfile.Resolver
	// conf holds the entries of spark.conf that take has not used up.
	conf     map[string]jobfile.Value
	defaults map[string]string
}

// take returns the job's own key if it is set, else Spark's name for it in spark.conf, else the site's default.
// It removes the entry from conf, so that spark-submit is not given the setting twice.
func (k jobKeys) take(key, sparkKey string) jobfile.Value {
	own, set := k.resolver.Get(key)
	fromConf, inConf := k.conf[sparkKey]
	delete(k.conf, sparkKey)
	switch {
	case set:
		return own
	case inConf:
		return fromConf
	}
	return jobfile.Value{Key: sparkKey, Text: strings.TrimSpace(k.defaults[sparkKey]), Origin: defaultsFile}
}

func (k jobKeys) resolveLogin(settings *job.Spark, packaging bool) {
	principal := k.take("spark.principal", "spark.kerberos.principal")
	keytab := k.take("spark.keytab", "spark.kerberos.keytab")
	switch {
	case packaging || principal.Text+keytab.Text == "":
	case principal.Text == "" || keytab.Text == "":
		k.resolver.Report(errors.New("--principal and --keytab go together: give both, or run kinit"))
	case settings.ProxyUser != "":
		k.resolver.Report(
			errors.New("Spark takes --proxy-user or --principal, but not both: run kinit for a proxy user"))
	default:
		settings.Principal = principal.Text
		settings.Keytab = k.resolver.ExistingPath(keytab)
	}
}

// resolveMaster reports whether the job or the site names a master.
func (k jobKeys) resolveMaster(settings *job.Spark) bool {
	master := k.take("spark.master", "spark.master")
	mode := k.take("spark.deploy_mode", "spark.submit.deployMode")
	settings.Master = cmp.Or(strings.ToLower(master.Text), "local")
	settings.DeployMode = strings.ToLower(mode.Text)
	if settings.Master == "yarn-client" || settings.Master == "yarn-cluster" {
		settings.DeployMode = cmp.Or(settings.DeployMode, strings.TrimPrefix(settings.Master, "yarn-"))
		settings.Master = "yarn"
	}
	// A site's default of cluster mode is meant for YARN, and must not break a local run.
	if settings.DeployMode == "" || mode.Origin == defaultsFile && !settings.IsYARN() {
		settings.DeployMode = "client"
	}
	modes := []string{"client", "cluster"}
	switch {
	case !localMaster.MatchString(settings.Master) && !otherMaster.MatchString(settings.Master):
		k.resolver.RefuseChoice(master, []string{"local", "local[N]", "yarn", "spark://HOST:PORT"})
	case !slices.Contains(modes, settings.DeployMode):
		nearest := jobfile.Nearest(settings.DeployMode, modes)
		k.resolver.Refuse(mode, "%q is not client or cluster: the nearest is %q", mode.Text, nearest)
	case settings.IsClusterMode() && !settings.IsYARN():
		k.resolver.Refuse(mode, "Spark has cluster mode for Python on YARN only: add --master yarn, or use client")
	}
	return master.Text != ""
}

// resolveConf passes on the rest of spark.conf, so it must come after every call of take.
func (k jobKeys) resolveConf(settings *job.Spark) {
	settings.Conf = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(k.conf)) {
		v := k.conf[key]
		err := CheckConf(key, v.Text)
		if err != nil {
			k.resolver.Refuse(v, "%w", err)
		}
		settings.Conf[key] = v.Text
	}
}

func (k jobKeys) resolveContainer(settings *job.Spark) {
	image, set := k.resolver.Get("container.image")
	var mounts []string
	for _, mount := range k.resolver.Words("container.mounts") {
		mounts = append(mounts, mount.Text)
		if !set {
			k.resolver.Refuse(mount, "set container.image too")
		}
	}
	if set && !settings.IsYARN() {
		k.resolver.Refuse(image, "only YARN can start executors in an image: add --master yarn, or remove it")
	}
	settings.Image = image.Text
	settings.Mounts = strings.Join(mounts, ",")
}

// fileList joins files with commas, as spark-submit takes them, and makes relative paths absolute.
func (k jobKeys) fileList(key string) string {
	var files []string
	for _, item := range k.resolver.CommaSeparated(key) {
		item.Text = strings.TrimSpace(item.Text)
		if item.Text == "" {
			continue
		}
		file := item.Text
		if !strings.Contains(file, ":/") {
			file = item.Path()
		}
		if strings.Contains(file, ",") {
			k.resolver.Refuse(item,
				"spark-submit would split %s at its comma: move the file, or keep it in the code folder", file)
		}
		files = append(files, file)
	}
	return strings.Join(files, ",")
}
