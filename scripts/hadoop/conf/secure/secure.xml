<?xml version="1.0"?>
<configuration>
  <property><name>hadoop.security.authentication</name><value>kerberos</value></property>
  <property><name>hadoop.rpc.protection</name><value>@PROTECTION@</value></property>
  <property><name>dfs.data.transfer.protection</name><value>@PROTECTION@</value></property>
  <property><name>dfs.block.access.token.enable</name><value>true</value></property>
  <!-- Active Directory gives names in capitals, and ADA is the user ada. -->
  <property><name>hadoop.security.auth_to_local</name><value>RULE:[1:$1@$0](.*@DEV\.TEST)s/@.*///L DEFAULT</value></property>
  <property><name>hadoop.proxyuser.ada.hosts</name><value>*</value></property>
  <property><name>hadoop.proxyuser.ada.users</name><value>bob</value></property>
  <!-- Spares the DataNodes privileged ports and the web pages TLS. -->
  <property><name>ignore.secure.ports.for.testing</name><value>true</value></property>
  <property><name>dfs.namenode.delegation.token.max-lifetime</name><value>${devcluster.token.seconds}000</value></property>
  <property><name>dfs.namenode.delegation.token.renew-interval</name><value>${devcluster.token.seconds}000</value></property>
  <property><name>devcluster.principal</name><value>hadoop/localhost@DEV.TEST</value></property>
  <property><name>devcluster.keytab</name><value>@DIR@/kdc/hadoop.keytab</value></property>
  <property><name>dfs.namenode.kerberos.principal</name><value>${devcluster.principal}</value></property>
  <property><name>dfs.namenode.keytab.file</name><value>${devcluster.keytab}</value></property>
  <property><name>dfs.datanode.kerberos.principal</name><value>${devcluster.principal}</value></property>
  <property><name>dfs.datanode.keytab.file</name><value>${devcluster.keytab}</value></property>
  <property><name>dfs.web.authentication.kerberos.principal</name><value>HTTP/localhost@DEV.TEST</value></property>
  <property><name>dfs.web.authentication.kerberos.keytab</name><value>${devcluster.keytab}</value></property>
  <property><name>yarn.resourcemanager.principal</name><value>${devcluster.principal}</value></property>
  <property><name>yarn.resourcemanager.keytab</name><value>${devcluster.keytab}</value></property>
  <property><name>yarn.nodemanager.principal</name><value>${devcluster.principal}</value></property>
  <property><name>yarn.nodemanager.keytab</name><value>${devcluster.keytab}</value></property>
</configuration>
