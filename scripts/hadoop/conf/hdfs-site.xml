<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <!-- scripts/devcluster sets ${devcluster} to each daemon's own folder. -->
  <property><name>dfs.namenode.name.dir</name><value>file://${devcluster}</value></property>
  <property><name>dfs.namenode.http-address</name><value>127.0.0.1:@NAMENODE_WEB@</value></property>
  <property><name>dfs.namenode.safemode.extension</name><value>0</value></property>
  <property><name>dfs.datanode.data.dir</name><value>file://${devcluster}</value></property>
  <property><name>dfs.datanode.hostname</name><value>${env.DEVCLUSTER_DATANODE_NAME:-127.0.0.1}</value></property>
  <property><name>dfs.datanode.address</name><value>127.0.0.1:0</value></property>
  <property><name>dfs.datanode.http.address</name><value>127.0.0.1:0</value></property>
  <property><name>dfs.datanode.ipc.address</name><value>127.0.0.1:0</value></property>
  <property><name>dfs.replication</name><value>2</value></property>
  <xi:include href="ha.xml"><xi:fallback/></xi:include>
  <xi:include href="secure.xml"><xi:fallback/></xi:include>
  <xi:include href="small.xml"><xi:fallback/></xi:include>
  <xi:include href="encrypted.xml"><xi:fallback/></xi:include>
  <xi:include href="router.xml"><xi:fallback/></xi:include>
</configuration>
