<?xml version="1.0"?>
<configuration>
  <property><name>dfs.encrypt.data.transfer</name><value>true</value></property>
  <property><name>dfs.encrypt.data.transfer.cipher.suites</name><value>AES/CTR/NoPadding</value></property>
</configuration>
