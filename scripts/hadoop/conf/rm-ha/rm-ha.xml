<?xml version="1.0"?>
<configuration>
  <property><name>yarn.resourcemanager.ha.enabled</name><value>true</value></property>
  <property><name>yarn.resourcemanager.cluster-id</name><value>dev</value></property>
  <property><name>yarn.resourcemanager.ha.rm-ids</name><value>resourcemanager,resourcemanager2</value></property>
  <!-- Without ZooKeeper, `scripts/devcluster rmadmin` makes the failover. -->
  <property><name>yarn.resourcemanager.ha.automatic-failover.enabled</name><value>false</value></property>
  <property><name>yarn.resourcemanager.recovery.enabled</name><value>true</value></property>
  <property><name>yarn.resourcemanager.store.class</name><value>org.apache.hadoop.yarn.server.resourcemanager.recovery.FileSystemRMStateStore</value></property>
  <property><name>yarn.resourcemanager.fs.state-store.uri</name><value>file://@DIR@/applications</value></property>
  <property><name>yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms</name><value>1000</value></property>
  <property><name>yarn.resourcemanager.hostname.resourcemanager</name><value>127.0.0.1</value></property>
  <property><name>yarn.resourcemanager.address.resourcemanager</name><value>127.0.0.1:@MANAGER@</value></property>
  <property><name>yarn.resourcemanager.scheduler.address.resourcemanager</name><value>127.0.0.1:@SCHEDULER@</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address.resourcemanager</name><value>127.0.0.1:@TRACKER@</value></property>
  <property><name>yarn.resourcemanager.webapp.address.resourcemanager</name><value>127.0.0.1:@MANAGER_WEB@</value></property>
  <property><name>yarn.resourcemanager.admin.address.resourcemanager</name><value>127.0.0.1:@MANAGER_ADMIN@</value></property>
  <property><name>yarn.resourcemanager.hostname.resourcemanager2</name><value>127.0.0.1</value></property>
  <property><name>yarn.resourcemanager.address.resourcemanager2</name><value>127.0.0.1:@MANAGER2@</value></property>
  <property><name>yarn.resourcemanager.scheduler.address.resourcemanager2</name><value>127.0.0.1:@SCHEDULER2@</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address.resourcemanager2</name><value>127.0.0.1:@TRACKER2@</value></property>
  <property><name>yarn.resourcemanager.webapp.address.resourcemanager2</name><value>127.0.0.1:@MANAGER2_WEB@</value></property>
  <property><name>yarn.resourcemanager.admin.address.resourcemanager2</name><value>127.0.0.1:@MANAGER2_ADMIN@</value></property>
  <!-- scripts/devcluster sets this for each ResourceManager. A client begins with the first. -->
  <property><name>devcluster.manager</name><value>resourcemanager</value></property>
  <property><name>yarn.resourcemanager.ha.id</name><value>${devcluster.manager}</value></property>
</configuration>
