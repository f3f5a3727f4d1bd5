<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>yarn.resourcemanager.hostname</name><value>127.0.0.1</value></property>
  <property><name>yarn.resourcemanager.address</name><value>127.0.0.1:@MANAGER@</value></property>
  <property><name>yarn.resourcemanager.scheduler.address</name><value>127.0.0.1:@SCHEDULER@</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address</name><value>127.0.0.1:@TRACKER@</value></property>
  <property><name>yarn.resourcemanager.webapp.address</name><value>127.0.0.1:@MANAGER_WEB@</value></property>
  <property><name>yarn.resourcemanager.admin.address</name><value>127.0.0.1:0</value></property>
  <property><name>yarn.resourcemanager.connect.retry-interval.ms</name><value>500</value></property>
  <property><name>yarn.resourcemanager.nodemanagers.heartbeat-interval-ms</name><value>250</value></property>
  <property><name>yarn.node-attribute.fs-store.root-dir</name><value>file://${devcluster}/attributes</value></property>
  <property><name>yarn.scheduler.minimum-allocation-mb</name><value>128</value></property>
  <property><name>yarn.scheduler.maximum-allocation-mb</name><value>8192</value></property>
  <property><name>yarn.scheduler.maximum-allocation-vcores</name><value>8</value></property>
  <property><name>yarn.resourcemanager.scheduler.monitor.enable</name><value>true</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval</name><value>1000</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill</name><value>1000</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round</name><value>1.0</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor</name><value>1.0</value></property>
  <!-- Ten minutes by default: too long to wait for in a test. -->
  <property><name>yarn.am.liveness-monitor.expiry-interval-ms</name><value>120000</value></property>
  <property><name>yarn.nm.liveness-monitor.expiry-interval-ms</name><value>20000</value></property>
  <!-- scripts/devcluster sets ${devcluster} to each daemon's own folder, and ${devcluster.host}. -->
  <property><name>yarn.nodemanager.hostname</name><value>${devcluster.host}</value></property>
  <property><name>yarn.nodemanager.address</name><value>${devcluster.host}:0</value></property>
  <property><name>yarn.nodemanager.localizer.address</name><value>${devcluster.host}:0</value></property>
  <property><name>yarn.nodemanager.webapp.address</name><value>${devcluster.host}:0</value></property>
  <property><name>yarn.nodemanager.local-dirs</name><value>${devcluster}/local</value></property>
  <property><name>yarn.nodemanager.log-dirs</name><value>${devcluster}/logs</value></property>
  <property><name>yarn.nodemanager.env-whitelist</name><value>JAVA_HOME,HADOOP_CONF_DIR,PATH,LANG,TZ,SPARK_LOCAL_IP,JAVA_TOOL_OPTIONS</value></property>
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>8192</value></property>
  <property><name>yarn.nodemanager.resource.cpu-vcores</name><value>8</value></property>
  <!-- YARN only counts these: no plug-in looks for hardware. -->
  <property><name>yarn.resource-types</name><value>yarn.io/gpu,npu</value></property>
  <property><name>yarn.nodemanager.resource-type.yarn.io/gpu</name><value>4</value></property>
  <property><name>yarn.nodemanager.resource-type.npu</name><value>4</value></property>
  <property><name>yarn.nodemanager.pmem-check-enabled</name><value>true</value></property>
  <!-- If true, the check is left to cgroups, which this cluster does not use. -->
  <property><name>yarn.nodemanager.resource.memory.enforced</name><value>false</value></property>
  <property><name>yarn.nodemanager.vmem-check-enabled</name><value>false</value></property>
  <property><name>yarn.nodemanager.container-monitor.interval-ms</name><value>2000</value></property>
  <!-- Nothing reads the use of the whole node, and measuring it costs CPU. -->
  <property><name>yarn.nodemanager.resource-monitor.interval-ms</name><value>0</value></property>
  <property><name>yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage</name><value>100</value></property>
  <xi:include href="secure.xml"><xi:fallback/></xi:include>
  <xi:include href="rm-ha.xml"><xi:fallback/></xi:include>
</configuration>
