<?xml version="1.0"?>
<configuration>
  <property><name>dfs.nameservices</name><value>plain,routed</value></property>
  <property><name>dfs.internal.nameservices</name><value>plain</value></property>
  <property><name>dfs.nameservice.id</name><value>plain</value></property>
  <property><name>dfs.namenode.rpc-address.plain</name><value>127.0.0.1:@NAMENODE@</value></property>
  <property><name>dfs.namenode.http-address.plain</name><value>127.0.0.1:@NAMENODE_WEB@</value></property>
  <property><name>dfs.ha.namenodes.routed</name><value>router</value></property>
  <property><name>dfs.namenode.rpc-address.routed.router</name><value>127.0.0.1:@ROUTER@</value></property>
  <property><name>dfs.client.failover.proxy.provider.routed</name><value>org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider</value></property>
  <property><name>dfs.federation.router.rpc-address</name><value>127.0.0.1:@ROUTER@</value></property>
  <property><name>dfs.federation.router.rpc-bind-host</name><value>127.0.0.1</value></property>
  <property><name>dfs.federation.router.admin-address</name><value>127.0.0.1:@ROUTER_ADMIN@</value></property>
  <property><name>dfs.federation.router.admin-bind-host</name><value>127.0.0.1</value></property>
  <property><name>dfs.federation.router.http.enable</name><value>false</value></property>
  <property><name>dfs.federation.router.default.nameserviceId</name><value>plain</value></property>
  <property><name>dfs.federation.router.monitor.namenode</name><value>plain</value></property>
  <property><name>dfs.federation.router.monitor.localnamenode.enable</name><value>false</value></property>
  <property><name>dfs.federation.router.heartbeat.interval</name><value>500</value></property>
  <property><name>dfs.federation.router.cache.ttl</name><value>500ms</value></property>
  <property><name>dfs.federation.router.safemode.enable</name><value>false</value></property>
  <!-- A file stands in for ZooKeeper. -->
  <property><name>dfs.federation.router.store.driver.class</name><value>org.apache.hadoop.hdfs.server.federation.store.driver.impl.StateStoreFileImpl</value></property>
  <property><name>dfs.federation.router.store.driver.file.directory</name><value>@DIR@/router</value></property>
</configuration>
