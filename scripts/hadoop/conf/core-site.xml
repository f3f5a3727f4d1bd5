<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>fs.defaultFS</name><value>hdfs://127.0.0.1:@NAMENODE@</value></property>
  <property><name>hadoop.tmp.dir</name><value>@DIR@/tmp</value></property>
  <xi:include href="ha.xml"><xi:fallback/></xi:include>
  <xi:include href="secure.xml"><xi:fallback/></xi:include>
  <xi:include href="kms.xml"><xi:fallback/></xi:include>
</configuration>
